package plan

import (
	"errors"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/hostgit"
)

func TestEnginesOwnPathsAreRefused(t *testing.T) {
	f := newFixture(t, "home/project/e.sh", "tools/jq")
	refused := func(flags config.Settings) bool {
		_, err := f.plan(flags, Task{Exec: true})
		if err != nil && !strings.Contains(err.Error(), "choose another path") {
			t.Errorf("%+v gives %v", flags, err)
		}
		return err != nil
	}
	for want, targets := range map[bool]string{
		true: `/.singularity.d /.singularity.d/env/99-z.sh /x/../.singularity.d/libs/a.so /environment /singularity /.exec /.run /.shell /.test
			/.dockerenv /run/.containerenv /var/run/.containerenv /.agent-container /.agent-container/x /proc/x /sys/x /dev /dev/fd/3 /dev/stdin /dev/core
			/sbin/ldconfig /usr/bin/sed /usr /etc /etc/ld.so.preload /lib/x86_64-linux-gnu/libc.so.6`,
		false: "/environments /.tests /dev/shm/x /run/x /etc/x.conf /usr/local/bin/x /opt/x",
	} {
		for target := range strings.FieldsSeq(targets) {
			asMount, asHome := refused(config.Settings{Mounts: mounts("e.sh:" + target + ":ro")}), refused(config.Settings{ContainerHome: target})
			if asMount != want || asHome != want {
				t.Errorf("%s: refused as a mount: %v, as the home: %v", target, asMount, asHome)
			}
		}
	}
	if refused(config.Settings{Mounts: mounts(f.root + "/tools/jq:/usr/bin/jq:ro")}) {
		t.Error("a program from outside the project was refused")
	}
}

func TestStoredRunsAreNeverShown(t *testing.T) {
	const runs = "home/.data/ac/runs"
	f := newFixture(t, runs+"/1/spec", "scratch/runs/1/spec", "moved/runs>../scratch/runs")
	for _, flags := range []config.Settings{
		{RODirs: config.List{"~/.data/ac/runs"}},
		{RODirs: config.List{"~/.data/ac/runs/1"}},
		{RWDirs: config.List{"~/.data/ac/runs/1"}},
		{Mounts: mounts("~/.data/ac/runs/1/spec:/spec:ro")},
		{ToolStateDir: "~/.data/ac/runs/1"},
		{DataDir: "elsewhere", RODirs: config.List{"~/.data/ac"}},
	} {
		if _, err := f.plan(flags, Task{Exec: true}); err == nil || !strings.Contains(err.Error(), "agent-container's") {
			t.Errorf("%+v gives %v", flags, err)
		}
	}
	p, _ := f.mustPlan(t, config.Settings{DataDir: f.root + "/moved", RWDirs: config.List{"~/.data", f.root + "/scratch"}})
	for _, name := range []string{runs + "/1/spec", "scratch/runs/1/spec"} {
		if visible, _ := access(p.Mounts, f.root+"/"+name); visible {
			t.Errorf("%s is visible in %+v", name, p.Mounts)
		}
	}
}

// stallingGit knows of one submodule, and times out on one question.
type stallingGit struct{ asked, stallAt int }

func (g *stallingGit) Settings(string, string) ([]hostgit.Setting, error) { return g.Paths("") }

func (g *stallingGit) Paths(string) ([]hostgit.Setting, error) {
	g.asked++
	if g.asked == g.stallAt {
		return nil, hostgit.ErrTimeout
	}
	return []hostgit.Setting{{Key: "submodule.s.path", Value: "lib"}}, nil
}

func TestGitThatDoesNotAnswerStopsRun(t *testing.T) {
	w := newWorld(t)
	for layout := range gitLayouts {
		if err := w.reset(layout, []string{"git write"}); err != nil {
			t.Fatal(err)
		}
		request, resolved, err := w.resolve()
		if err != nil {
			t.Fatal(err)
		}
		var answering stallingGit
		if _, err := build(request, resolved, &answering); err != nil || answering.asked == 0 {
			t.Fatalf("%s: git was asked %d times (%v)", layout, answering.asked, err)
		}
		for question := 1; question <= answering.asked; question++ {
			if _, err := build(request, resolved, &stallingGit{stallAt: question}); !errors.Is(err, hostgit.ErrTimeout) {
				t.Errorf("%s: a timeout on question %d gives %v", layout, question, err)
			}
		}
	}
}
