package e2e

import (
	"path/filepath"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

func TestGitModesInEveryLayout(t *testing.T) {
	t.Parallel()
	const (
		inSub    = "mkdir sub; git mv tracked sub; git commit -qm moved; "
		afresh   = "rm -rf .git; git init -q "
		recommit = "; git add -A; git commit -qm first"
		clone    = "mkdir far; echo 1 > far/f; git add -A; git commit -qm first; git config uploadpack.allowFilter true; git clone -q "
		cloned   = " file://$PWD ../../outside/c"
	)
	for name, layout := range map[string]struct{ setup, dir, workIn string }{
		"plain":                   {"true", "home/project", "."},
		"subdirectory":            {inSub + "echo 1 > top; git add top; git commit -qm top", "home/project/sub", "."},
		"linked worktree":         {"git worktree add -q ../../outside/w", "outside/w", "."},
		"worktree's subdirectory": {inSub + "git worktree add -q ../../outside/w", "outside/w/sub", "."},
		"worktree of a bare one":  {"git clone -q --bare . ../../outside/b.git; git -C ../../outside/b.git worktree add -q ../w", "outside/w", "."},
		"submodule alone":         {"git clone -q . ../../outside/s; git submodule -q add $PWD/../../outside/s s", "home/project/s", "."},
		"submodule in its parent": {"git clone -q . ../../outside/s; git submodule -q add $PWD/../../outside/s s", "home/project", "s"},
		"nested":                  {"git clone -q . deep/er", "home/project", "deep/er"},
		"shallow":                 {clone + "--depth 1" + cloned, "outside/c", "."},
		"partial and sparse":      {clone + "--filter=blob:none --sparse" + cloned, "outside/c", "."},
		"sparse index":            {clone + cloned + "; git -C ../../outside/c sparse-checkout set --sparse-index near", "outside/c", "."},
		"split index":             {"git update-index --index-version 4 --split-index; git config core.splitIndex true", "home/project", "."},
		"SHA-256":                 {afresh + "--object-format=sha256" + recommit, "home/project", "."},
		"reftable":                {afresh + "--ref-format=reftable" + recommit + "; git tag t; echo x > tracked; git stash -q", "home/project", "."},
	} {
		t.Run(name, func(t *testing.T) {
			lab.OnEngines(t, func(t *testing.T, w *lab.World) {
				if name == "reftable" { // which the image's git cannot read
					w.Setenv("PATH=" + filepath.Dir(lab.File(t, "new-git/bin/git")) + ":" + w.Getenv("PATH"))
				}
				w.Repo()
				w.Host(layout.setup).OK()
				w.Cwd = w.Dir + "/" + layout.dir
				in, history := "cd "+layout.workIn+"; ", "git log --format=%s | tail -1; "
				first, flags := "first\n", []string{"--git", "write"}
				if filepath.Base(layout.dir) == "sub" {
					history, first = "", ""
				}
				w.Sh(in + "echo two >> tracked; " + history + "git diff . | tail -1; git config user.name; ! git add tracked 2>/dev/null").OK().Prints(first + "+two\nTest User\n")
				w.Sh(in+`git stash -q; git stash pop -q; git commit -qam inside; git log --format=%s | tail -1; touch "$(git rev-parse --git-path hooks)/x"; git config a.b c`, flags...).
					OK().Prints("first\n").Omits("not all", "set aside", "left as")
				w.Host(in + `git log -1 --format='%s %an %ae'; git show --format= --name-only --relative; git status --short; git fsck --no-dangling; ! git config a.b; test ! -e "$(git rev-parse --git-path hooks)/x"`).
					OK().Prints("inside Test User test@example.org\ntracked\n")
				w.Sh(in+"! git log && find "+w.Dir+" -name HEAD", "--git", "hidden").OK().Prints("")
			})
		})
	}
}

func TestGitOnAnUnbornBranch(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Repo()
		w.Host("rm -rf .git; git init -q -b trunk").OK()
		w.Sh("git status --short --branch").OK().Prints("## No commits yet on trunk\n?? tracked\n")
		w.Sh("git add -A; git commit -qm first", "--git", "write").OK().Quiet()
		w.Host("git status --short --branch; git log --format=%s").OK().Prints("## trunk\nfirst\n")
	})
}

func TestSubmodulesThatTheAgentClones(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Repo()
		w.Host(`git clone -q . "$1/s"; git submodule -q add "$1/s" lib/s; git commit -qm added; git submodule -q deinit lib/s; rm -rf .git/modules`, w.Outside).OK()
		w.Sh("git submodule -q update --init && cd lib/s && sleep 2.5 && git switch -qc fix && echo 2 > tracked && git commit -qam fix && cd ../.. && git commit -qam bump",
			"--git", "write", "--rw-dir", ".", "--ro-dir", w.Outside).OK().Quiet()
		w.Host("git status --short; git submodule status | cut -c1,43-; git -C lib/s log --format=%s; git -C lib/s fsck --no-dangling").OK().Prints(" lib/s (heads/fix)\nfix\nfirst\n")
	})
}

func TestMissingFilterRefusesTheCommit(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		lab.Need(t, lab.Have("git-lfs"), "git-lfs")
		lab.Need(t, w.Sh("command -v git-lfs").Code != 0, "an image without git-lfs")
		w.Repo()
		w.Host("git lfs install --skip-repo; git lfs track '*.bin'; echo large > old.bin; touch -d 2001-01-01 old.bin tracked; git add -A; git commit -qm lfs; rm .git/hooks/post-*").OK()
		w.Sh("echo large > new.bin; git add -A && git commit -qm whole", "--git", "write").Exits(128).Says("--package git-lfs")
		w.Host("rm new.bin; git log --format=%s").OK().Prints("lfs\nfirst\n")
		w.Sh("echo 2 >> tracked; git status --short; git commit -qam text", "--copy").OK().Prints(" M tracked\n")
	})
}

func TestDataLadSavesADataset(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		lab.Need(t, lab.Have("datalad"), "DataLad")
		w.Repo()
		w.Host("rm -rf .git tracked; datalad create .; echo old > old.dat; datalad save -m old").OK()
		w.Sh("cat old.dat", "--image", "host").OK().Prints("old\n")
		w.Sh("cat old.dat > new.dat; echo new >> new.dat; datalad save -m inside && datalad status", "--git", "write", "--image", "host").OK().Says("save (ok: 1)", "nothing to save").Omits("not all")
		w.Host("test -L new.dat; cat new.dat; git log -1 --format=%s; git status --short; git annex fsck -q; git annex find --in here; git fsck --no-dangling").OK().Prints("old\nnew\ninside\nnew.dat\nold.dat\n")
		w.Sh("echo copied > copied.dat; git annex add -q copied.dat", "--copy", "--image", "host").OK()
		w.Run("apply").OK()
		w.Expect("copied.dat", "copied\n")
	})
}

func TestLocalClonesWorkOutside(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Repo()
		w.Sh("git clone -q . clone; git clone -q --bare . bare.git").OK().Quiet()
		w.Host("rm -rf .git; git -C clone fsck; git -C clone status --short; git -C bare.git log --format=%s").OK().Prints("first\n").Omits("error")
		w.Sh("cd clone; echo 2 > tracked; git commit -qam second; git push -q ../bare.git main", "--git", "write").OK().Quiet()
		w.Host("git -C bare.git log --format=%s; git -C bare.git fsck").OK().Prints("second\nfirst\n")
	})
}
