package e2e

import (
	"syscall"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

func TestHomeIsPrivateAndPersistent(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Write(w.Home+"/.standin/login", "the host's login")
		w.Run("-p", "cat ~/.standin/login; true").OK().Prints("").Says("agent-container login standin", "--agent-state-dir ~/.standin")
		w.Sh("echo token > ~/.standin/new && mv ~/.standin/new ~/.standin/login").OK()
		w.Run("-p", "cat ~/.standin/login; stat -c %a ~; whoami >/dev/null && echo $HOME").OK().Prints("token\n700\n/home/agent\n").Quiet()
		w.Sh("cat ~/.standin/login", "--workspace-name", "other").Exits(1)
		w.Sh("echo $HOME; cat ~/.standin/login; touch here", "--container-home", "same").OK().Prints(w.Home + "\ntoken\n")
		w.Expect("here", "")
		w.Sh("cat ~/.standin/login; echo x > ~/.standin/hooks", "--agent-state-dir", "~/.standin").OK().
			Prints("the host's login").Says("run on the host", w.Home+"/.standin/hooks")
	})
}

// homeOf returns the directory that a run in dir would have as its home.
func homeOf(w *lab.World, dir string, args ...string) string {
	w.TB.Helper()
	for _, mount := range planOf(within(w, dir), args...).Mounts {
		if mount.Target == "/home/agent" {
			return mount.Source
		}
	}
	return ""
}

func expectHome(w *lab.World, project, dir string, args ...string) {
	w.TB.Helper()
	if got, want := homeOf(w, dir, args...), w.AgentHomeOf(project, "standin"); got != want {
		w.TB.Errorf("%q in %s has the home %s, want %s", args, dir, got, want)
	}
}

func TestProjectHasOneHome(t *testing.T) {
	w := on(t, "apptainer")
	w.StandIn()
	w.Write("sub/deep/file", "")
	w.Repo()
	w.Cwd = w.Path("sub/deep")
	w.Sh("echo mine > ~/note").OK()
	w.Expect(w.AgentHome("standin")+"/note", "mine\n")
	expectHome(w, ".", ".")
	expectHome(w, ".", w.Outside, "--rw-dir", w.Path("sub"))
	expectHome(w, w.Outside, w.Outside)

	w.Cwd = w.Project
	w.Write(w.Outside+"/tasks.toml", "[[task]]\nname = 'a'\nprompt = 'echo batch >> ~/note'\n")
	w.Run("batch", "run", w.Outside+"/tasks.toml").OK()
	w.Expect(w.AgentHome("standin")+"/note", "mine\nbatch\n")
	w.Run("clean").OK().Says(w.AgentHome("standin") + " (of " + w.Project + ")")

	// The settings that a first run saves lead to the same home as its flags did.
	w.Mkdir(w.Outside + "/repo")
	w.Cwd = w.Outside
	w.Run("--rw-dir", "repo", "-p", "echo saved > ~/note").OK().Says("saved")
	w.Run("-p", "cat ~/note").OK().Prints("saved\n")
}

func TestAgentCannotChooseAnotherHome(t *testing.T) {
	w := on(t, "apptainer")
	w.StandIn()
	w.Mkdir("a", "b", "c", w.Outside+"/x", w.Home+"/other")
	w.Host("git init -q ~/other").OK()
	w.Cwd = w.Path("b")
	w.Sh("true").OK()

	w.Cwd = w.Project
	w.Sh("git init -q; git init -q "+w.Outside+"; echo 'gitdir: "+w.Home+"/other/.git' > c/.git; ln -s b link", "--rw-dir", ".", "--rw-dir", w.Outside).OK()
	for _, dir := range []string{".", "a", "b", "c", w.Outside + "/x"} {
		expectHome(w, dir, dir)
	}
	expectHome(w, ".", ".", "link", "--rw-dir", ".")

	w.Sh(`echo 'rw_dirs = ["b"]' > ` + projectFile).OK()
	expectHome(w, ".", ".")
}

func TestLoginServesEveryProject(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		home := within(w, w.Home)
		home.Run("doctor").Says("standin has no login")
		home.Stdin = "echo first > ~/.standin/login\n"
		home.Run("login", "standin").OK()
		within(w, w.Outside).Run("agents").OK().Says("signed in")
		within(w, w.Outside).Run("doctor").Says("standin: signed in")
		w.Run("agents", "--workspace-name", "other").OK().Omits("signed in")

		live := within(w, w.Outside).Start("-p", "cat ~/.standin/login; touch started; until grep second ~/.standin/login; do sleep .05; done; until [ -e go ]; do sleep .05; done")
		lab.Eventually(w.TB, "it starts", func() bool { return w.Exists(w.Outside + "/started") })
		w.Sh("cat ~/.standin/login; echo second > ~/new; mv ~/new ~/.standin/login").OK().Prints("first\n")
		w.Run("clean", "--homes").OK().Says("in use")
		w.Write(w.Outside+"/go", "")
		live.Result().OK().Prints("first\nsecond\n")

		w.Sh("cat ~/.standin/login; rm ~/.standin/login").OK().Prints("second\n")
		within(w, w.Outside).Sh("cat ~/.standin/login").Exits(1)
		w.Run("agents").OK().Omits("signed in")

		w.Sh("echo third > ~/.standin/login").OK()
		w.Run("clean", "--homes").OK()
		w.Host("find ~/.local/share/agent-container/homes -type f").OK().Prints("")
	})
}

func TestRefreshedLoginSurvivesKill(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Sh("echo spent > ~/.standin/login").OK()
		run := w.Start("-p", "touch started; until [ -e go ]; do sleep .05; done; echo fresh > ~/.standin/login; touch saved; sleep 600")
		lab.Eventually(w.TB, "it starts", func() bool { return w.Exists("started") })
		w.Must(run.Process.Signal(syscall.SIGSTOP)) // so that it never sees the refresh
		w.Write("go", "")
		lab.Eventually(w.TB, "it refreshes", func() bool { return w.Exists("saved") })
		w.Must(run.Process.Kill())
		run.Result()
		w.Cwd = w.Outside
		w.Sh("cat ~/.standin/login").OK().Prints("fresh\n")
	})
}

func TestFirstRunAfterUpgradeIsComplete(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		old := w.Home + "/.local/share/agent-container/homes/default/standin/.standin"
		for _, name := range []string{"login", "NOTES.md", "skills/own/SKILL.md", "chats/1"} {
			w.Write(old+"/"+name, name+"\n")
		}
		const look = "cd ~/.standin; head -qn1 login NOTES.md skills/own/SKILL.md; test ! -e chats"
		w.Sh(look, "--dry-run").OK()
		w.ExpectNo(w.AgentHome("standin"))
		w.Sh(look).OK().Prints("login\nNOTES.md\nskills/own/SKILL.md\n").Says("has its own home", "has no [upgrade]")
		w.Sh(look).OK().Prints("login\nNOTES.md\nskills/own/SKILL.md\n").Quiet()
	})
}

func TestAuthPaths(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Write(w.Home+"/.aws/config", "aws\n")
		w.Write(w.Home+"/.netrc", "netrc\n")
		w.Write(w.Outside+"/key.json", "key\n")
		w.Sh("cat ~/.aws/config ~/.netrc ~/.agent-auth/key.json; ! touch ~/.aws/x", "--auth-path", "~/.aws", "--auth-path", "~/.netrc", "--auth-path", w.Outside+"/key.json").
			OK().Prints("aws\nnetrc\nkey\n")
		w.Sh("find ~ -type f ! -path '*/pnpm/*'").OK().Prints("")
	})
}

func TestSkillsAndInstructions(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Write("skills/own/SKILL.md", "own\n")
		w.Sh("cat ~/.standin/skills/own/SKILL.md; ! touch ~/.standin/skills/own/x skills/own/y").OK().Prints("own\n")

		w.Write(w.Outside+"/real/SKILL.md", "linked\n")
		w.Write(w.Outside+"/more/own/SKILL.md", "second\n")
		w.Host(`ln -s ../real "$1/more/linked"; ln -s nowhere "$1/more/dangling"`, w.Outside).OK()
		w.Write(w.Home+"/.standin/skills/hosts/SKILL.md", "host's\n")
		w.Write(w.Home+"/.standin/NOTES.md", "My own notes.\n")
		before := w.Tree(w.Home + "/.standin/skills")
		w.Sh("cd ~/.standin; ls skills; cat skills/own/* skills/linked/* NOTES.md", "--skill-dir", "skills", "--skill-dir", w.Outside+"/more",
			"--agent-state-dir", "~/.standin", "--network", "allowlist", "--allow-host", "example.org").OK().
			Says("agent-container\nhosts\nlinked\nown\nown\nlinked\nMy own notes.", "Writable: "+w.Project, "Only these hosts are reachable: example.org", "dangling link", "has the same name")
		w.Expect(w.Home+"/.standin/NOTES.md", "My own notes.\n")
		if w.Tree(w.Home+"/.standin/skills") != before {
			w.TB.Error("the host's skill folder changed")
		}
	})
}

func TestRTKCanEditInstructions(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Sh("true", "--rtk").OK().Says("could not set up RTK", "--no-rtk")
		w.Write(w.AgentHome("standin")+"/.local/bin/rtk", "#!/bin/sh\necho \"$*\" >> ~/.standin/NOTES.md\n")
		for range 2 {
			w.Sh("head -4 ~/.standin/NOTES.md", "--rtk").OK().Prints("init --standin\n\n\n# Your sandbox\n").Quiet()
		}
	})
}
