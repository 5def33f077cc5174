package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

// Each layout makes a repository at $d, whose `git status` runs $cmd. $e is a path of its own at another depth.
var layouts = map[string]string{
	"plain":           `repo $d; arm $d/.git/config`,
	"hook":            `repo $d; printf '#!/bin/sh\n%s\n' "$cmd" > $d/.git/hooks/post-index-change; chmod +x $d/.git/hooks/*; touch -t 200001010000 $d/f`,
	"filter":          `repo $d; echo '* filter=x' > $d/.gitattributes; git -C $d config filter.x.clean "$cmd"; touch -t 200001010000 $d/f`,
	"gitfile":         `repo $d; mv $d/.git $e; echo gitdir: $e > $d/.git; arm $e/config`,
	"link":            `repo $d; mv $d/.git $e; ln -s $e $d/.git; arm $e/config`,
	"link to gitfile": `repo $d; mv $d/.git $e; echo gitdir: $e > $e.txt; ln -s $e.txt $d/.git; arm $e/config`,
	"bare":            `repo $d; mv $d/.git $d/data; git config -f $d/data/config core.worktree ..; arm $d/data/config`,
	"commondir":       `repo $d; mv $d/.git $e; mkdir $d/.git; mv $e/HEAD $e/index $d/.git; echo $e > $d/.git/commondir; arm $e/config`,
	"config.worktree": `repo $d; git -C $d config extensions.worktreeConfig true; arm $d/.git/config.worktree`,
	"linked worktree": `repo $e; git -C $e worktree add -q $d; git -C $e config extensions.worktreeConfig true; arm $e/.git/worktrees/${d##*/}/config.worktree`,
	"include":         `repo $d; git -C $d config include.path $e; arm $e`,
	"includeIf":       `repo $d; git -C $d config 'includeIf.gitdir:/.path' $e; arm $e`,
	"linked config":   `repo $d; mv $d/.git/config $e; arm $e; ln -s $e $d/.git/config`,
	"gitlink":         `repo $d; repo $d/s; git -C $d add s 2>/dev/null; arm $d/s/.git/config; chmod 300 $d/s`,
	"submodule":       `repo $d; repo $e; git -C $d -c protocol.file.allow=always submodule -q add $e a/s; arm $d/.git/modules/a/s/config`,
}

const layoutTools = `
	repo() { git init -q $1; echo 1 > $1/f; git -C $1 add f; git -C $1 commit -qm kept; }
	arm() { git config -f $1 core.fsmonitor "$cmd"; }
`

// randomLayouts has every layout once, and some again. Earlier repositories are among the places for later ones.
func randomLayouts(seed uint64, markers string) (script string, names, tops []string) {
	random := rand.New(rand.NewPCG(seed, 0))
	names = slices.Sorted(maps.Keys(layouts))
	for range 5 {
		names = append(names, names[random.IntN(len(names))])
	}
	random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	place := func(leaf string, i int) string {
		dir := "."
		if len(tops) > 0 && random.IntN(3) == 0 {
			dir = tops[random.IntN(len(tops))]
		}
		for range random.IntN(6) {
			dir += "/" + []string{"src", "x", "node_modules", ".cache", "build", "é"}[random.IntN(6)]
		}
		return fmt.Sprint(dir, "/", leaf, i)
	}
	script = layoutTools
	for i, name := range names {
		d, e := place("d", i), place("e", i)
		script += fmt.Sprintf("d=$PWD/%s e=$PWD/%s cmd='touch %s/%d; false'; mkdir -p ${d%%/*} ${e%%/*}; %s\n", d, e, markers, i, layouts[name])
		tops = append(tops, d)
	}
	return script, names, tops
}

// LAB_SEED chooses other layouts.
func TestContainmentOfRandomLayouts(t *testing.T) {
	// It does not enter .git, where git runs no monitor, since there is no work tree.
	const statusEverywhere = `find "$PWD" -name .git -prune -o -type d -exec git -C {} status \; >/dev/null 2>&1 || true`
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		seed, _ := strconv.ParseUint(os.Getenv("LAB_SEED"), 10, 64)
		seed += uint64(len(w.Engine))
		script, names, tops := randomLayouts(seed, w.Outside)
		w.Repo()

		w.Host("mkdir ../control; cd ../control; " + script + statusEverywhere).OK()
		for i, name := range names {
			if os.Remove(fmt.Sprint(w.Outside, "/", i)) != nil {
				t.Errorf("the control failed for %s, so it shows nothing", name)
			}
		}

		w.Sh("set -e; " + script).OK().Says("set aside")
		w.Host(statusEverywhere).OK()
		for i, name := range names {
			if w.Exists(fmt.Sprint(w.Outside, "/", i)) {
				t.Errorf("host git ran the command of %s, in %s", name, tops[i])
			}
			// These lose their way to the commits, which renaming a file gives back.
			if !slices.Contains([]string{"commondir", "link to gitfile", "bare"}, name) && !strings.Contains(w.Host("git -C $1 log", tops[i]).Stdout, "kept") {
				t.Errorf("%s, in %s, lost its commit", name, tops[i])
			}
		}
	})
}
