package runs

import (
	"github.com/google/renameio/v2"
)

// slurmOwner is the owner of a run that waits in Slurm's queue, where no process answers for it.
const slurmOwner = "slurm"

// LeaveToSlurm keeps a queued run live after this process has ended.
func (r *Run) LeaveToSlurm() error { return renameio.Symlink(slurmOwner, r.markerPath()) }

// IsLeftToSlurm reports whether only Slurm can say what became of the run.
func (r *Run) IsLeftToSlurm() bool { return r.Owner() == slurmOwner }

// LeaveUnseen opens a run that has ended again, so that the project's next command prints its report.
func (r *Run) LeaveUnseen() { _ = renameio.Symlink("nobody", r.markerPath()) }
