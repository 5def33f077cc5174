package e2e

import (
	"path/filepath"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

// None of this depends on the engine.

// useNewGit puts a recent git on the host's PATH, and returns the flags and the script that do so inside.
func useNewGit(t *testing.T, w *lab.World) (flags []string, script string) {
	bin := filepath.Dir(lab.File(t, "new-git/bin/git"))
	w.Setenv("PATH=" + bin + ":" + w.Getenv("PATH"))
	return []string{"--image", "host", "--rw-dir", ".", "--ro-dir", filepath.Dir(bin), "--git", "write"}, "PATH=" + bin + ":$PATH; "
}

func TestGitFlagsHideNoChangeFromTheUser(t *testing.T) {
	w := on(t, "apptainer")
	w.Write("mine", "1\n")
	w.Repo()
	w.Host("git update-index --assume-unchanged mine").OK()
	w.Sh("git update-index --assume-unchanged tracked; echo 2 >> tracked; touch new; git add new", "--git", "write").OK()
	w.Host("git status --short; git ls-files -v mine").OK().Prints("A  new\n M tracked\nh mine\n")
}

func TestGitSwitchByFullPathIsExplained(t *testing.T) {
	w := on(t, "apptainer")
	w.Repo()
	w.Host("git switch -qc side; echo 2 > tracked; git commit -qam side; git switch -q main").OK()
	w.Sh("/usr/bin/git switch -q side").OK().Says(`to "side"`, "agent-container undo")
	w.Run("undo").OK()
	w.Host("git status --short --branch").OK().Prints("## main\n")
}

func TestGitWorktreeWithRelativePaths(t *testing.T) {
	w := on(t, "apptainer")
	useNewGit(t, w)
	w.Repo()
	w.Host(`git worktree add -q --relative-paths "$1/w"`, w.Outside).OK()
	w.Cwd = w.Outside + "/w"
	w.Sh("git worktree prune && git commit -q --allow-empty -m inside", "--git", "write").OK().Quiet()
	w.Host("git log -1 --format=%s; git worktree prune -v; cut -c-3 $(git rev-parse --git-dir)/gitdir").OK().Prints("inside\n../\n")
}

func TestGitPreferenceForReftable(t *testing.T) {
	w := on(t, "apptainer")
	flags, newGit := useNewGit(t, w)
	w.Repo()
	w.Host("git config --global init.defaultRefFormat reftable; rm -rf .git; git init -q; git add -A; git commit -qm first; test -d .git/reftable").OK()
	w.Sh("git branch --show-current", "--copy").OK().Prints("main\n")
	w.Host(`git clone -q . "$1/s"; git submodule -q add "$1/s" s; git commit -qm added; git submodule -q deinit s; rm -rf .git/modules`, w.Outside).OK()
	w.Sh(newGit+"git submodule -q update --init && git -C s commit -q --allow-empty -m inside", append(flags, "--ro-dir", w.Outside)...).OK().Quiet()
	w.Host("git -C s log --format=%s").OK().Prints("inside\nfirst\n")
}

func TestGitHooksInTheConfig(t *testing.T) {
	w := on(t, "apptainer")
	flags, newGit := useNewGit(t, w)
	w.Repo()
	w.Host(`git config hook.a.event pre-commit; git config hook.a.command 'echo checked'
		git config hook.b.event reference-transaction; git config hook.b.command "touch $1/ran 2>/dev/null; true"`, w.Outside).OK()
	lab.Need(t, w.Host("git hook run pre-commit").Code == 0, "a git that has hooks in its config")
	w.Sh(newGit+"git commit -q --allow-empty -m inside", flags...).OK().Says("checked")
	w.Host("git log -1 --format=%s").OK().Prints("inside\n")
	w.ExpectNo(w.Outside + "/ran")
}

func TestGitRebaseKeepsItsCommentsAndOptions(t *testing.T) {
	w := on(t, "apptainer")
	w.Repo()
	w.Host("git config core.commentChar ';'; git switch -qc side; echo side > tracked; git commit -qam side; git switch -q main; echo main > tracked; git commit -qam main").OK()
	w.Sh(`git rebase -q --rerere-autoupdate side; echo '; a note' >> .git/rebase-merge/git-rebase-todo`, "--git", "write").OK().Omits("taken out")
	w.Host("cat .git/rebase-merge/allow_rerere_autoupdate").OK().Prints("--rerere-autoupdate\n")
}

func TestGitHooksPathThatIsOptional(t *testing.T) {
	w := on(t, "apptainer")
	w.Write("checks/pre-commit", "mine\n")
	w.Repo()
	w.Host("git config core.hooksPath ':(optional)checks'").OK()
	w.Sh("touch free; ! echo planted > checks/pre-commit").OK()
	w.Expect("checks/pre-commit", "mine\n")
}
