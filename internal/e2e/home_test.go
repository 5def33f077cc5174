package e2e

import (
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

func TestAuthPaths(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Write(w.Home+"/.aws/config", "aws\n")
		w.Write(w.Home+"/.netrc", "netrc\n")
		w.Write(w.Outside+"/key.json", "key\n")
		w.Sh("cat ~/.aws/config ~/.netrc ~/.agent-auth/key.json; ! touch ~/.aws/x", "--auth-path", "~/.aws", "--auth-path", "~/.netrc", "--auth-path", w.Outside+"/key.json").
			OK().Prints("aws\nnetrc\nkey\n")
		w.Sh("find ~ -type f").OK().Prints("")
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
			Says("agent-container\nhosts\nlinked\nown\nown\nlinked\nMy own notes.", "Writable: "+w.Project, "proxy in HTTPS_PROXY: example.org", "dangling link", "has the same name")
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
