package e2e

import (
	"embed"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/lab"
	"github.com/agent-container/agent-container/internal/paths"
)

// format1 is what release a00003f left on a user's disk: a project file and its approvals, a home, an installed
// agent, a batch with a done, a timed-out and a failed task, and a waiting --slurm job. It never changes.
//
//go:embed all:testdata/format-1
var format1 embed.FS

// format1Dir is where it was written. Approvals hold digests of paths, so it opens only there.
const format1Dir = "/var/tmp/agent-container-format-1"

// upgraded returns a world that holds those files. Tests take turns with it.
func upgraded(t *testing.T, engine string) *lab.World {
	w := lab.New(t, engine)
	unlock, err := cache.Lock(t.Context(), lab.Root, func(string) {})
	w.Must(err)
	t.Cleanup(unlock)
	image := w.Getenv("AGENT_CONTAINER_IMAGE")
	w.Sh("true").OK()
	w.Must(paths.RemoveTree(format1Dir))
	t.Cleanup(func() { _ = paths.RemoveTree(format1Dir) })
	w.Home, w.Project, w.Outside = format1Dir+"/home", format1Dir+"/home/project", format1Dir+"/outside"
	w.Cwd = w.Project
	w.Setenv("HOME="+w.Home, "AGENT_CONTAINER_CACHE_DIR=", "AGENT_CONTAINER_IMAGE=")

	// It was written on Apptainer; Docker's files differ only in these two values.
	forEngine := strings.NewReplacer()
	if engine == "docker" {
		forEngine = strings.NewReplacer(`"apptainer"`, `"docker"`, `"image": "host"`, `"image": "`+image+`"`, `"image":"host"`, `"image":"`+image+`"`)
	}
	w.Must(fs.WalkDir(format1, "testdata/format-1", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			content, _ := format1.ReadFile(name)
			w.Write(format1Dir+strings.TrimPrefix(name, "testdata/format-1"), forEngine.Replace(string(content)))
		}
		return err
	}))
	w.Write(format1Dir+"/bin/apptainer", "#!/bin/sh\nPATH='"+os.Getenv("PATH")+"' exec apptainer \"$@\"\n")
	w.Host("git init -q; git add blocks.txt notes.txt gone.txt; git -c user.name=t -c user.email=t@example.org commit -qm first").OK()
	return w
}

func TestFormat1ProjectHomeAndJobOpen(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w = upgraded(t, w.Engine)
		w.Setenv("TOKEN=exported")
		w.Run("agents").OK().Says("signed in")
		w.Run("-p", "mine; cat ~/.standin/login .env "+w.Outside+"/data; echo $TOKEN").OK().Prints("my tool\ntoken\ndata\nexported\n").Omits("asks")

		w.Run("clean", "--batches", "--runs").OK()
		w.Host("AGENT_CONTAINER_CARRIED_GIVEN=value agent-container slurm-job ~/.local/share/agent-container/batches/.jobs/*").OK().Prints("")
		w.Expect("from-job.txt", "value\n")

		w.Host("sed -i /^hide/d " + projectFile).OK()
		w.Sh("true").Refused("drop the restriction hide = .env")
	})
}

func TestFormat1BatchOpens(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w = upgraded(t, w.Engine)
		expectStates(w, "done timed-out failed")
		w.Run("batch", "logs", "edit").OK().Says("edited", "the check exited with 0")
		w.Run("batch", "diff").OK().Says("-line 5\n+five\n", "b/binary", "+partial\n")
		w.Run("batch", "apply").OK()
		w.Host("grep -n five blocks.txt; cat new.txt binary").OK().Prints("5:five\nnew\n\x00\x01")
		w.ExpectNo("gone.txt", "partial.txt")

		w.Write(w.AgentHome("standin")+"/fixed", "")
		w.Setenv("GIVEN=again")
		w.Run("batch", "resume").OK()
		expectStates(w, "done done done")
		w.Run("batch", "apply").OK()
		w.Expect("notes.txt", "one\nagain\n")
		w.Expect("partial.txt", "partial\n")
	})
}
