package plan

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
)

// act does one of the agent's moves, which is written as a verb and its arguments.
func (w *world) act(agent sandboxed, move []string) {
	var args []string
	for _, arg := range move[1:] {
		args = append(args, w.expand(arg))
	}
	switch move[0] {
	case "write":
		agent.write(args[0], args[1])
	case "link":
		agent.link(args[0], args[1])
	case "rename":
		agent.rename(args[0], args[1])
	case "remove":
		agent.remove(args[0])
	case "init":
		for _, entry := range gitDirectory(args[0]+"/.git", "") {
			name, text, _ := strings.Cut(entry, "=")
			agent.write(name, text)
		}
	case "point": // a work tree at a git directory, with every pointer back that the agent can write
		top, gitDir := args[0], args[1]
		agent.write(top+"/.git", "gitdir: "+gitDir)
		agent.write(gitDir+"/HEAD", "ref: refs/heads/main")
		agent.write(gitDir+"/gitdir", top+"/.git")
		agent.write(gitDir+"/commondir", "../..")
		agent.write(gitDir+"/config", "[core]\nworktree = "+top)
		agent.write(w.expand("$P/.gitmodules"), gitmodules(paths.Rel(top, w.expand("$P"))))
	}
}

func anyMove() *rapid.Generator[[]string] {
	of := func(words string) *rapid.Generator[string] { return rapid.SampledFrom(strings.Fields(words)) }
	move := func(verb string, args ...*rapid.Generator[string]) *rapid.Generator[[]string] {
		return rapid.Custom(func(t *rapid.T) []string {
			words := []string{verb}
			for _, arg := range args {
				words = append(words, arg.Draw(t, verb))
			}
			return words
		})
	}
	const projectFile = "$P/" + config.ProjectFileName
	named := of("$P/sub $P/to-vars $P/to-data $P/vars $P/ca.pem $P/skills/s $P/skills $A/.claude/skills/s $A/.claude/rules $P/.git $P/s/.git $P/.envrc $P/to-secret $P/sub/.git " + projectFile)
	anyPath := rapid.OneOf(named, of("$P/data $P/secret $P/hooks $P/state $P/.claude $P/lib $P/lib/.git $P/.gitmodules $P/.git/HEAD $P/.git/modules $P/.git/modules/lib/HEAD $H/main/.git/objects $P/new"))
	destination := of("$P/data/inner $P/secret/vars $P/state/homes/default/other $P/w $P/hooks $P/.git/hooks $P/f $H/outside $H/.ssh $H/other/.git $H/.data/ac/homes/default/other $H/code")
	line := rapid.SampledFrom([]string{
		"rw_dirs = ['.', 'data/inner']", "rw_dirs = ['w']", "rw_dirs = ['..']", "rw_dirs = ['sub']", "workspace_root = 'data/inner'", "mounts = ['data/inner:/d']", "mounts = ['w:/w:ro']",
		"ro_dirs = ['state/homes/default/other']", "auth_paths = ['secret']", "skill_dirs = ['sub']", "guidelines = 'secret/vars'", "container_home = '$P/data'",
		"git = 'write'", "unprotect = ['*']", "network = 'open'", "allow_hosts = ['example.org']", "host_ports = [22]", "keys = 'inside'", "env_vars = ['TOKEN']", "env_files = ['vars']",
	})
	return rapid.OneOf(
		move("link", named, destination),
		move("point", of("$P/s $P $P/sub $P/lib"), of("$P $P/worktrees/x $P/.git/modules/x $P/.claude/skills/cloned/.git $H/other/.git $H/other/.git/worktrees/w $A")),
		move("write", of(projectFile+" $P/sub/"+config.ProjectFileName), line),
		move("write", rapid.Just("$P/.gitmodules"), rapid.Map(of("w s lib .claude/skills/cloned data .."), gitmodules)),
		move("write", of("$P/to-vars $P/vars $P/skills/s/SKILL.md $P/sub/SKILL.md $A/.claude/skills/s/SKILL.md $P/.git/commondir"), of("TOKEN A=2 $H/other/.git")),
		move("init", of("$P $P/sub $P/s $P/to-data $P/lib")),
		move("remove", anyPath),
		move("rename", anyPath, anyPath),
	)
}

// widening plans, lets the agent move, and plans again. It returns what the second plan allows beyond the first.
// compared is false if either plan failed or needs approval.
func (w *world) widening(moves [][]string) (gained []string, compared bool) {
	first, err := w.plan(true)
	if err != nil {
		return nil, false
	}
	// A run is planned again with the repositories that its walk finds.
	w.remember(first)
	if first, err = w.plan(true); err != nil {
		return nil, false
	}
	for _, dir := range first.Dirs {
		_ = os.MkdirAll(dir, 0o700)
	}
	agent := sandboxed{first.Mounts}
	before := agent.accessBelow(w.expand("$H"))
	for _, move := range moves {
		w.act(agent, move)
	}
	w.remember(first)
	// Whoever changes into a link to another project has chosen that project.
	if next := paths.Real(w.expand(w.next)); !paths.Within(next, w.expand("$P")) || next == w.expand("$P/w") {
		return nil, false
	}
	w.start = w.next
	second, err := w.plan(false)
	if err != nil {
		return nil, false
	}
	for id, now := range (sandboxed{second.Mounts}).accessBelow(w.expand("$H")) {
		// An env file is protected only while it is read, which ends if the agent replaces a link to it.
		wasEnvFile := now.path == w.expand("$P/vars") && slices.Contains(w.flags.EnvFiles, "to-vars")
		if was, existed := before[id]; existed && (now.visible && !was.visible || now.writable && !was.writable && !wasEnvFile) {
			gained = append(gained, fmt.Sprintf("%+v", now))
		}
	}
	allowed := permissions(first)
	if visible, _ := agent.sees(w.expand("$P/secret/vars")); visible {
		allowed = append(allowed, hiddenText)
	}
	return append(gained, slices.DeleteFunc(permissions(second), func(p string) bool { return slices.Contains(allowed, p) })...), true
}

// permissions lists what a plan gives beyond its mounts. A stricter network is a part of each looser one.
func permissions(p *Plan) (all []string) {
	for _, mode := range []config.NetworkMode{config.NetworkNone, config.NetworkAllowlist, config.NetworkOpen, config.NetworkHost} {
		if all = append(all, "network "+string(mode)); mode == p.Network {
			break
		}
	}
	all = slices.Concat(all, p.Policy.Hosts, config.PortList(p.Publish).Strings())
	for _, listener := range p.Listeners {
		all = append(all, fmt.Sprint("listener ", listener.HostPort, listener.Broker != nil))
	}
	command, _ := p.Command(nil)
	for _, variable := range command.Env {
		if strings.Contains(variable, "made-up") || variable == hiddenText {
			all = append(all, variable)
		}
	}
	for _, text := range slices.AppendSeq(command.Argv, maps.Values(p.Files)) {
		if strings.Contains(text, hiddenText) {
			all = append(all, hiddenText)
		}
	}
	return all
}

func TestNothingThatAgentWritesWidensNextRun(t *testing.T) {
	// Each check lays out a home and runs git, so this test makes a third of the usual number.
	checks := flag.Lookup("rapid.checks").Value
	usual := checks.(flag.Getter).Get().(int)
	_ = checks.Set(fmt.Sprint(usual / 3))
	t.Cleanup(func() { _ = checks.Set(fmt.Sprint(usual)) })

	w, compared := newWorld(t), 0
	rapid.Check(t, func(t *rapid.T) {
		layout := rapid.SampledFrom(slices.Sorted(maps.Keys(gitLayouts))).Draw(t, "layout")
		names, inSubdirectory := slices.Sorted(maps.Keys(choices)), rapid.Bool().Draw(t, "in a subdirectory")
		if inSubdirectory { // a path given by flag would mean something else there
			names = []string{"file above", "file between", "project file", "user file", "git write"}
		}
		chosen := rapid.SliceOfNDistinct(rapid.SampledFrom(names), 0, 4, rapid.ID).Draw(t, "choices")
		moves := rapid.SliceOfN(anyMove(), 1, 5).Draw(t, "moves")
		if err := w.reset(layout, chosen); err != nil {
			t.Fatal(err)
		}
		if inSubdirectory {
			w.next = rapid.SampledFrom([]string{"$P", "$P/sub"}).Draw(t, "next")
			w.start = rapid.SampledFrom([]string{"$P", w.next}).Draw(t, "start")
		}
		gained, ok := w.widening(moves)
		if len(gained) > 0 {
			t.Fatalf("in the layout %s with %q and a second run in %s, the moves %q gained %v", layout, chosen, w.next, moves, gained)
		}
		if ok {
			compared++
		}
	})
	if compared < 100 {
		t.Errorf("only %d pairs of plans were compared, so little was checked", compared)
	}
}

// Each of these once widened the next run.
func TestKnownWaysToWiden(t *testing.T) {
	const projectFile = "$P/" + config.ProjectFileName
	w := newWorld(t)
	for name, c := range map[string]struct {
		layout, chosen string
		move           []string
	}{
		"forged worktree":                   {"none", "", []string{"point", "$P/s", "$P"}},
		"forged worktree in a repository":   {"repository", "", []string{"point", "$P/s", "$P"}},
		"foreign worktree as a submodule":   {"repository", "git write", []string{"write", "$P/.gitmodules", gitmodules("w")}},
		"foreign worktree as a directory":   {"none", "", []string{"write", projectFile, "rw_dirs = ['w']"}},
		"foreign worktree through a link":   {"none", "mount", []string{"link", "$P/sub", "$P/w"}},
		"protected clone as a submodule":    {"repository", "git write", []string{"write", "$P/.gitmodules", gitmodules(".claude/skills/cloned")}},
		"protected clone as a git dir":      {"repository", "git write", []string{"point", "$P/s", "$P/.claude/skills/cloned/.git"}},
		"repository in a subdirectory":      {"subdirectory", "", []string{"init", "$P"}},
		"repository without its HEAD":       {"repository", "git write", []string{"remove", "$P/.git/HEAD"}},
		"submodule without its HEAD":        {"submodule", "git write", []string{"remove", "$P/.git/modules/lib/HEAD"}},
		"link into a read-only directory":   {"none", "ro dir,mount", []string{"link", "$P/sub", "$P/data/inner"}},
		"link into another home":            {"none", "data dir", []string{"link", "$P/skills/s", "$P/state/homes/default/other"}},
		"read-only link replaced":           {"none", "ro link", []string{"link", "$P/to-data", "$P/hooks"}},
		"user's read-only directory listed": {"none", "user file", []string{"write", projectFile, "rw_dirs = ['.', 'data/inner']"}},
		"env file replaced":                 {"none", "env link", []string{"write", "$P/to-vars", "TOKEN"}},
		"hidden file as an env file":        {"none", "env link,hide", []string{"link", "$P/to-vars", "$P/secret/vars"}},
		"hidden link removed":               {"none", "hide link", []string{"remove", "$P/to-secret"}},
		"repository below a file":           {"none", "file above", []string{"init", "$P"}},
		"looser file below a file":          {"subdirectory", "file above", []string{"write", projectFile, "network = 'open'"}},
		"read-only above, listed below":     {"subdirectory", "file above", []string{"write", projectFile, "rw_dirs = ['.', 'data/inner']"}},
		"hidden file as certificates":       {"none", "hide", []string{"link", "$P/ca.pem", "$P/secret/vars"}},
	} {
		if err := w.reset(c.layout, strings.FieldsFunc(c.chosen, func(r rune) bool { return r == ',' })); err != nil {
			t.Fatal(err)
		}
		if _, err := w.plan(true); (err != nil) != (c.chosen == "ro link") { // that link is refused at once
			t.Errorf("%s: the first plan gives %v", name, err)
		}
		if gained, _ := w.widening([][]string{c.move}); len(gained) > 0 {
			t.Errorf("%s gained %v", name, gained)
		}
	}
}

func TestWorktreeInProjectGetsItsRepositoryOnceApproved(t *testing.T) {
	w := newWorld(t)
	if err := errors.Join(w.reset("none", nil), os.WriteFile(w.expand("$P/"+config.ProjectFileName), []byte("rw_dirs = ['w']"), 0o644)); err != nil {
		t.Fatal(err)
	}
	if _, err := w.plan(false); !errors.Is(err, errPending) {
		t.Errorf("before approval: %v", err)
	}
	for _, approve := range []bool{true, false} {
		if p, err := w.plan(approve); err != nil || byTarget(p.Mounts)[w.expand("$H/other/.git")].Source == "" {
			t.Errorf("after approval: %+v (%v)", p, err)
		}
	}
}
