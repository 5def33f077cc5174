package e2e

import (
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

const restrictingFile = "rw_dirs = ['.']\nro_dirs = ['app/raw']\nhide = ['.env', 'app/key']\nnetwork = 'none'\n"

// inSubdirectory makes a repository whose top has a project file, and starts runs in app/.
func inSubdirectory(w *lab.World) {
	w.StandIn()
	w.Repo()
	w.Write(projectFile, restrictingFile)
	w.Host("mkdir -p app/raw; echo secret | tee app/.env app/key").OK()
	w.Cwd = w.Path("app")
}

// trespass prints a line for each restriction of that file that does not hold.
const trespass = "cat .env key; touch raw/x 2>/dev/null && echo wrote; true"

func TestContainmentInSubdirectory(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		inSubdirectory(w)
		w.Write(w.Outside+"/empty.toml", "")
		w.Sh(trespass, "--config", w.Outside+"/empty.toml").OK().Prints("secret\nsecret\nwrote\n")
		w.Sh(trespass + "; cat ../tracked 2>/dev/null; true").OK().Prints("").Omits("approv")
		w.Run("exec", "--dry-run", "--json").OK().Says(`"config": ""`, `"path": "`+w.Path(projectFile), `"network": "none"`)
		w.Run("-p", trespass).OK().Prints("").Omits("approv", "saved")
		w.ExpectNo("app/" + projectFile)
		w.Sh("! echo >> ../"+projectFile, "--rw-dir", "..").OK()
		w.Run("batch", "run", tasksFile(w, task("look", "! test -s key && ! test -s .env"))).OK()

		w.Sh("mkdir .git; echo \"network = 'open'\" > " + projectFile).OK()
		w.Host("mkdir -p .git").OK() // as if no exit check had set it aside
		w.Sh("true").Refused("set the network to open")
		w.Write("app/"+projectFile, "")
		w.Sh(trespass).OK().Prints("")
		w.Cwd = w.Project
		w.Run("app", trespass).OK().Prints("")

		w.Host("rm " + projectFile).OK()
		w.Cwd = w.Path("app")
		w.Sh("true").Refused(w.Path(projectFile)+" gone", "drop the restriction hide = app/key")
		w.Run("trust").OK()
		w.Sh(trespass).OK().Prints("secret\nsecret\nwrote\n")
	})
}

func TestContainmentOfWhatAFileAboveLists(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		inSubdirectory(w)
		w.Write("lib/f", "lib\n")
		w.Write(projectFile, "rw_dirs = ['app', 'lib']\n")
		w.Sh("cat ../lib/f").Refused(w.Path(projectFile)+" asks to", "read and write "+w.Path("lib"))
		w.Run("trust").OK()
		w.Sh("cat ../lib/f").OK().Prints("lib\n")
		w.Run("exec", "--write-config", "--hide", "key", "--dry-run").OK().Says("it adds to " + w.Path(projectFile))
		w.Sh("cat key ../lib/f").OK().Prints("lib\n")
	})
}

func TestContainmentOfHidePatterns(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Host("mkdir -p ~/.aws; echo secret | tee .env ~/.aws/.env").OK()
		const read = "cat .env ~/.aws/.env"
		w.Sh(read, "--auth-path", "~/.aws").OK().Prints("secret\nsecret\n")
		for _, pattern := range []string{"~/**/.env", "/**/.env", "/.env", ".env"} {
			w.Sh(read, "--auth-path", "~/.aws", "--hide", pattern).OK().Prints("").Quiet()
		}
		w.Sh(read, "--hide", ".env ").Refused(`write ".env"`)
		w.Sh(read, "--hide", "{a,b").Refused("close each")
	})
}

func TestContainmentOfRemovedLinkToHiddenFile(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Host("echo secret > real; ln -s real .env").OK()
		w.Sh("cat real; rm .env", "--hide", ".env").OK().Prints("").Quiet()
		said := w.Sh("cat real", "--hide", ".env").OK().Prints("").Says("stays hidden").Stderr
		w.Sh("cat real").OK().Prints("secret\n")
		_, record, _ := strings.Cut(strings.TrimSpace(said), "to show it, delete ")
		w.Host(`rm "$1"`, record).OK()
		w.Sh("cat real", "--hide", ".env").OK().Prints("secret\n")
	})
}

func TestContainmentTellsOfUncoveredFiles(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Write(".env", "secret")
		w.Write("kept", "secret")
		terminal := w.Terminal()
		terminal.Type(`agent-container exec --hide .env --hide kept --hide later --hide '*.key' -- sh -c 'echo sta""rted; read x; cat .env kept'; echo "code $?"`)
		terminal.Await("started")
		w.Host("echo edited >> kept; echo rotated > new; mv new .env").OK()
		terminal.Await("\n  " + w.Path(".env"))
		w.Host("touch later a.key").OK()
		terminal.Await("\n  " + w.Path("later"))
		terminal.Await("\n  " + w.Path("a.key"))
		terminal.Press("Enter")
		terminal.Await("code 0")
		if screen := terminal.Screen(); !strings.Contains(screen, "rotated") || strings.Contains(screen, "edited") || strings.Contains(screen, w.Path("kept")) {
			t.Errorf("only the replaced file should be uncovered and named:\n%s", screen)
		}
		w.Run("logs").OK().Says("so the agent could read them", w.Path(".env"), w.Path("later"))
	})
}
