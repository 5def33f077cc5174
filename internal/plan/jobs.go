package plan

// planJobs puts Slurm's commands inside.
func planJobs(Request) (out additions) { return out }
