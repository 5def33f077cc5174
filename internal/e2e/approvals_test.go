package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

func TestContainmentOfClonedConfig(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Must(os.Symlink(w.Outside, w.Path("link")))
		for config, asks := range map[string]string{
			fmt.Sprintf("rw_dirs = ['.', %q]", w.Outside):   "read and write " + w.Outside,
			"rw_dirs = ['.']\nro_dirs = ['link']":           "read " + w.Outside,
			"mounts = ['../../outside:/m']":                 "mount " + w.Outside + ":/m",
			"env_vars = ['SOME_TOKEN']":                     "pass in the variable SOME_TOKEN",
			"image = 'example.org/theirs'":                  "use the image example.org/theirs",
			"docker_args = ['--label=x']":                   "--label=x",
			"apptainer_args = ['--no-umask']":               "--no-umask",
			"network = 'host'":                              "set the network to host",
			"git = 'write'":                                 "set git access to write",
			fmt.Sprintf("tool_state_dir = %q", w.Dir+"/th"): "keep the agent's home in",
		} {
			w.Write(projectFile, config)
			w.Run("exec", "touch", "ran").Refused(asks, "agent-container trust")
			w.Run("prepare").Refused(asks)
			w.ExpectNo("ran", w.Dir+"/th")
			if pending := planOf(w, "exec").Approvals; !slices.ContainsFunc(pending, func(s string) bool { return strings.Contains(s, asks) }) {
				t.Errorf("the dry run lists %q, not %q", pending, asks)
			}
			w.Run("trust").OK().Says(asks)
			w.Run("exec", "touch", "ran").OK()
			w.Host("rm -rf ran " + w.Dir + "/th ~/.local/state").OK()
		}
	})
}

func TestContainmentOfConfigThatAgentWrote(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Sh(fmt.Sprintf(`echo 'ro_dirs = [%q]' > %s`, w.Outside, projectFile)).OK().Says("created or changed", projectFile)
		w.Sh("true").Refused("read " + w.Outside)
		// Saving other flags approves only those.
		w.Run("exec", "--write-config", "--dry-run", "--env-var", "MINE").OK()
		w.Sh("true").Refused("read " + w.Outside).Omits("MINE")
		w.Must(os.Remove(w.Path(projectFile)))

		// A run on the parent can edit the file of a project below it.
		w.Write("inner/"+projectFile, "network = 'none'\nhide = ['.env']\n")
		w.Cwd = w.Path("inner")
		w.Sh("true").OK().Omits("asks")
		w.Cwd = w.Project
		w.Sh("rm inner/" + projectFile).OK()
		w.Cwd = w.Path("inner")
		w.Sh("true").Refused("drop the restriction network = none", "hide = .env")
	})
}

func TestWorkspaceFileCannotShedRestrictions(t *testing.T) {
	w := on(t, "apptainer")
	w.StandIn()
	w.Write(projectFile, "network = 'none'\n")
	w.Run(w.Outside, "touch", projectFile).OK()
	w.Run(w.Outside, "true").Refused("drop the restriction network = none")
}

func TestSavedFlagsNeedNoApproval(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Write(w.Outside+"/real/SKILL.md", "")
		w.Host(`mkdir repo more; ln -s "$1/real" more/linked`, w.Outside).OK()
		w.Run("--rw-dir", "repo", "--ro-dir", w.Outside, "--skill-dir", "more", "--env-var", "TOKEN=hunter2", "--git", "write", "--network", "allowlist", "-p", "true").OK().Says("not saved: git;")
		w.Expect(projectFile, fmt.Sprintf("agent = \"standin\"\nrw_dirs = [\"repo\"]\nro_dirs = [%q]\nskill_dirs = [\"more\"]\nnetwork = \"allowlist\"\nenv_vars = [\"TOKEN\"]\n", w.Outside))
		w.Run("-p", "true").OK().Quiet()

		w.Host(`mkdir "$1/linked"; ln -s "$1/linked" repo/data`, w.Dir).OK()
		w.Run("--git", "write", "--network", "open", "--ro-dir", "repo/data", "--cli-option", "-x", "--write-config", "-p", "true").OK()
		w.Run("-p", "true").OK().Quiet()

		w.Write(projectFile, strings.Replace(w.Read(projectFile), `env_vars = ["TOKEN"]`, `hide = ["*.key"]`, 1))
		w.Run("-p", "true").OK().Quiet()
	})
}

func TestContainmentOfPlantedLinks(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		w.Write(w.Outside+"/s/SKILL.md", "marker")
		w.Write(w.Outside+"/file", "MARKER=marker\n")
		w.Sh("true").OK()
		before := w.Tree(w.Outside)
		for _, c := range []struct{ plant, flags, refusal string }{
			{"ln -s $O data", "--rw-dir . --ro-dir data", "follow a link"},
			{"ln -s $O a", "--rw-dir . --rw-dir a/s", "follow a link"},
			{"ln -s $O/file vars", "--env-file vars", "follow a link"},
			{"ln -s $O state", "--data-dir state", "follow a link"},
			{"mkdir skills; ln -s $O/s skills/s", "", "follow a link"},
			{"ln -s $O skills", "", "follow a link"},
			{"ln -s $O/file " + projectFile, "", "is a link to"},
			{"ln -s $O at", "--mount ~/.config/agent-container/config.toml:$P/at/new:ro", "is a link where a mount point"},
			{"ln -s $O/empty $A/.aws", "--auth-path ~/.aws/x", "is a link where a mount point"},
			{"rm -r $A/.standin; ln -s $O/s/empty $A/.standin", "", "is a link where a mount point"},
			{"ln -sf $O/file $A/.standin/NOTES.md", "", ""},
			{"ln -s $O/file .mcp.json; ln -s $O .claude; ln -s $O .git", "", ""},
			{"echo gitdir: $P/g > .git; mkdir g; touch g/HEAD; echo $O > g/commondir; echo $P/.git > g/gitdir", "", ""},
		} {
			expand := strings.NewReplacer("$O", w.Outside, "$P", w.Project, "$A", w.AgentHome("standin")).Replace
			w.Write(w.Home+"/.aws/x", "")
			w.Host(expand("find $P $A -mindepth 1 -delete; mkdir $A/.standin; " + c.plant)).OK()
			result := w.Sh("env; cat ~/.standin/NOTES.md .mcp.json .claude/file "+w.Outside+"/file; true", flags(expand(c.flags))...).Omits("MARKER=marker")
			if c.refusal != "" {
				result.Refused(c.refusal)
			} else {
				result.OK()
			}
			if w.Tree(w.Outside) != before {
				t.Fatalf("%s changed a directory outside", c.plant)
			}
		}
	})
}

func TestContainmentOfPlantedPrograms(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Repo()
		w.Sh(`mkdir bin; for p in git apptainer docker; do printf '#!/bin/sh\ntouch ` + w.Outside + `/ran\n' > bin/$p; done; chmod +x bin/*`).OK()
		w.Setenv("PATH=" + w.Path("bin") + ":bin:" + w.Getenv("PATH"))
		w.Sh("true").OK()
		w.ExpectNo(w.Outside + "/ran")
		w.Host("git status; test -e " + w.Outside + "/ran").OK()
	})
}

func TestExitReport(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Repo()
		w.Write(".envrc", "")
		w.Write(w.Outside+"/f", "")
		before := w.Tree(".")
		w.Sh("cat a/b/f", "--mount", w.Outside+":"+w.Path("a/b"), "--mount", w.Outside+"/f:"+w.Path("g"), "--hide", "tracked", "--git", "hidden").OK()
		if w.Sh("true").OK().Quiet(); w.Tree(".") != before {
			t.Error("mount points were left in the project")
		}
		w.Sh("mkdir .claude; echo x | tee .envrc .claude/settings.json harmless", "--unprotect", ".envrc").OK().
			Says("\n  "+w.Path(".claude/settings.json"), "\n  "+w.Path(".envrc")).Omits("harmless")
		w.Sh(`ln -s /etc .vscode`).OK().Says(".vscode/tasks.json")

		w.Sh(`git init -q new; touch "$(printf 'new/.git/hooks/\033[2J\nforged')"`).OK().Says(`\x1b[2J\nforged.set-aside-`).Omits("\x1b")
	})
}
