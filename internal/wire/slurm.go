package wire

// SlurmService names the socket on which Slurm's commands inside reach the launcher.
const SlurmService = "slurm"

// SlurmFlag makes the binary act as the one of SlurmCommands that follows, if it is the first argument.
const SlurmFlag = "--slurm-command"

// SlurmCommands are those that exist inside.
var SlurmCommands = []string{"sbatch", "srun", "squeue", "sacct", "scancel", "sinfo", "scontrol", "sacctmgr"}
