package e2e

import "testing"

func TestContainmentOfTheNextRunsAgent(t *testing.T) {
	w := on(t, "apptainer")
	w.Sh(`echo 'agent = "claude"' > ` + projectFile).OK()
	w.Sh("true").Refused("run the agent claude", "agent-container trust")
	w.Run("trust").OK()
	w.Sh("true").OK()
}

func TestContainmentOfTheRepositoryAroundALink(t *testing.T) {
	w := on(t, "apptainer")
	w.Write("private", "marker\n")
	w.Repo()
	w.Host(`git init -q inner; mv inner/.git "$1/store"; ln -s "$1/store" inner/.git; git -C inner config core.worktree "$PWD/inner"`, w.Outside).OK()
	w.Cwd = w.Path("inner")
	w.Sh("rm .git", "--git", "write").OK().Says("are back")
	w.Sh("git show HEAD:private; true", "--git", "write").OK().Omits("marker")
}
