package e2e

import (
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

func TestDirectoryByFlagAddsToASavedProject(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Write("input", "text\n")
		w.Write(w.Dir+"/vars", "export OUT=\""+w.Outside+"\"  # where results go\n")
		w.Run("-p", "true").OK().Says("saved")
		w.Sh(`cp input "$OUT"/first && touch made`, "--rw-dir", w.Outside, "--env-file", w.Dir+"/vars", "--write-config").OK()
		w.Sh(`cp input "$OUT"/second && rm made`).OK()
		w.Expect(w.Outside+"/first", "text\n")
		w.Expect(w.Outside+"/second", "text\n")
	})
}

func TestLinkGivesItsVersionInTheHomeDirectory(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Host(`ln -s "$1" "$2"/standin`, lab.Binary, w.Outside).OK()
		w.Cwd = w.Home
		w.Command(w.Outside+"/standin", "--version").Result().OK().Prints("standin 1.0.0\n")
		w.Run("--", "--version").OK().Prints("standin 1.0.0\n")
		w.Command(w.Outside+"/standin", "run").Result().Refused("your home directory")
		w.ExpectNo(w.Home + "/" + projectFile)
	})
}
