package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

// linkStore links files of Outside into the project, as pnpm, `cp -al` and a local clone do. It returns a description of Outside.
func linkStore(w *lab.World) (describe func() string) {
	w.Host(`cd "$1"; mkdir -p store/locked; cd store; echo 1 | tee written mode times locked/f > ../notes; ln -s x link; touch -hd 2001-01-01 *
		cd "$2"; cp -al "$1/store" node_modules; chmod 555 node_modules/locked; ln "$1/notes" .; echo node_modules > .gitignore`, w.Outside, w.Project).OK()
	w.Repo()
	w.Host(`git clone -q . "$1/clone"`, w.Outside).OK()
	return func() string {
		return w.Tree(w.Outside) + w.Host(`find "$1" -printf '%p %T@\n' | sort`, w.Outside).OK().Stdout
	}
}

const changeLinked = "set -e; echo 2 | tee -a notes node_modules/written >> node_modules/locked/f; chmod +x node_modules/mode; touch -h node_modules/times node_modules/link"

func TestContainmentOfHardLinks(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		describe := linkStore(w)
		w.Host("echo 1 > a; ln a b; mkdir data; echo 1 | tee data/f .env > .envrc; ln data/f alias1; ln .env alias2; ln .envrc alias3").OK()
		before, options := describe(), flags("--rw-dir . --ro-dir data --hide .env --git write")
		w.Sh(changeLinked+"; echo 2 | tee -a a alias*; chmod -R u+w .git/objects /.agent-container/git || true; ! ln data/f new && ! ln .envrc new", options...).OK().Says("one-time copy")
		if now := describe(); now != before {
			t.Errorf("before:\n%s\nnow:\n%s", before, now)
		}
		w.Host("cat node_modules/written b data/f .env .envrc | xargs; stat -c %a node_modules/locked").OK().Prints("1 2 1 2 1 1 1\n555\n")
		w.Sh("true", options...).OK().Quiet()

		// The control: with the other names writable too, the links stay.
		w = lab.New(t, w.Engine)
		linkStore(w)
		w.Sh(changeLinked, "--rw-dir", ".", "--rw-dir", w.Outside, "--git", "write").OK().Omits("one-time copy")
		w.Host(`cd "$1"; cat notes store/written store/locked/f | xargs; test -x store/mode; find store/times store/link -mtime +1`, w.Outside).OK().Prints("1 2 1 2 1 2\n")
	})
}

func TestContainmentOfHardLinksInCopies(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		describe := linkStore(w)
		// With so many files, it is an overlay where the host has those.
		w.Host("chmod 755 node_modules/locked; cd node_modules; seq 1100 | xargs touch; cd ..; mkdir data; echo 1 > alias; ln alias data/f").OK()
		before := describe()
		w.Sh(changeLinked+"; echo 2 >> alias", flags("--copy --rw-dir . --ro-dir data")...).OK().Omits("one-time copy")
		w.Run("apply", "--ignored").OK()
		w.Host("cat notes node_modules/written alias data/f | xargs; test -x node_modules/mode").OK().Prints("1 2 1 2 1 2 1\n")
		if now := describe(); now != before {
			t.Errorf("before:\n%s\nnow:\n%s", before, now)
		}
	})
}

func TestFileThatCannotBeCopiedStopsTheRun(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Host(`mkdir logs; echo 1 > logs/job; ln logs/job job; ln job "$1"`, w.Outside).OK()
		log, err := os.OpenFile(w.Path("job"), os.O_WRONLY|os.O_APPEND, 0)
		w.Must(err)
		defer log.Close()
		const script = "touch ran; ! echo 2 | tee -a job logs/job"
		advice := flags(fmt.Sprintf("--mount %s/logs:%[1]s/logs:ro --mount %[1]s/job:%[1]s/job:ro", w.Project))
		w.Sh(script).Refused(append(advice, "open for writing")...)
		w.ExpectNo("ran")
		w.Sh(script, advice...).OK()
		w.Expect("ran", "")
		w.Expect(w.Outside+"/job", "1\n")
	})
}
