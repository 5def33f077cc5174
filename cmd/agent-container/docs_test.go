package main

import (
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/batch"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/vendors"
)

const root = "../../"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func read(name string) string { return string(must(os.ReadFile(root + name))) }

func pages() []string {
	names := []string{"README.md", "CONTRIBUTING.md"}
	for _, entry := range must(filepath.Glob(root + "docs/*.md")) {
		names = append(names, strings.TrimPrefix(entry, root))
	}
	return names
}

func blocks(page, language string) (found []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(read(page), -1) {
		found = append(found, match[1])
	}
	return found
}

func TestSettingsReferenceMatchesCode(t *testing.T) {
	reference := read("docs/settings.md")
	rows := map[string]string{}
	var keys []string
	for _, match := range regexp.MustCompile("(?m)^\\| `(\\w+)` \\|.*").FindAllStringSubmatch(reference, -1) {
		rows[match[1]], keys = match[0], append(keys, match[1])
	}
	if !slices.Equal(keys, config.Keys()) {
		t.Errorf("the page has %v, and the code %v", keys, config.Keys())
	}
	approval := map[string][]string{
		"harmless": {"never"}, "pin": {"if pinned, or if the file appeared during a run"}, "outside": {"if outside"}, "mode": {"if looser"}, "limit": {"if higher"}, "restriction": {"if removed"},
		"approve": {"always", "if on", "if off"}, "content": {"always"}, "sequence": {"always"},
	}
	for field := range reflect.TypeFor[config.Settings]().Fields() {
		row := rows[field.Tag.Get("key")]
		for word := range strings.SplitSeq(field.Tag.Get("modes")+","+field.Tag.Get("base"), ",") {
			if word != "" && !strings.Contains(row, "`"+word+"`") {
				t.Errorf("%s is missing from %s", word, row)
			}
		}
		if !slices.ContainsFunc(approval[field.Tag.Get("trust")], func(text string) bool { return strings.HasSuffix(row, "| "+text+" |") }) {
			t.Errorf("the approval is wrong in %s", row)
		}
	}
	for _, flag := range must(newParser(&grammar{}, console.Console{})).Model.Flags {
		where := reference
		if key := flag.Tag.Get("key"); key != "" {
			where = rows[key]
		}
		if flag.Name != "help" && !strings.Contains(where, "`--"+flag.Name+"`") {
			t.Errorf("--%s is not documented", flag.Name)
		}
	}
}

func TestExampleHasEveryKeyAtItsDefault(t *testing.T) {
	const example = ".agent-container.toml.example"
	for _, key := range config.Keys() {
		if !regexp.MustCompile("(?m)^(# )?" + key + " = ").MatchString(read(example)) {
			t.Errorf("%s is missing", key)
		}
	}
	dirs := config.Dirs{Cwd: t.TempDir(), Home: t.TempDir(), Config: t.TempDir()}
	check := must(vendors.Load(dirs.Config)).Check
	shown := must(config.Load(dirs, config.Settings{}, must(filepath.Abs(root+example)), check)).Settings.Print()
	if defaults := must(config.Load(dirs, config.Settings{}, "", check)).Settings.Print(); shown != defaults {
		t.Errorf("the example gives\n%s\nand the defaults are\n%s", shown, defaults)
	}
}

func TestDocumentedCommandsParse(t *testing.T) {
	commands := 0
	for _, page := range pages() {
		for _, block := range blocks(page, "sh") {
			syntax.Walk(must(syntax.NewParser().Parse(strings.NewReader(block), page)), func(node syntax.Node) bool {
				call, ok := node.(*syntax.CallExpr)
				if !ok || len(call.Args) == 0 {
					return true
				}
				switch call.Args[0].Lit() {
				case "make":
					if !regexp.MustCompile(`(?m)^\.PHONY:.* ` + call.Args[1].Lit() + `\b`).MatchString(read("Makefile")) {
						t.Errorf("%s: there is no make %s", page, call.Args[1].Lit())
					}
				case programName:
					commands++
					checkCommand(t, page, must(expand.Fields(nil, call.Args[1:]...)))
				}
				return true
			})
		}
	}
	if commands < 20 {
		t.Errorf("only %d commands were found", commands)
	}
}

func checkCommand(t *testing.T, page string, args []string) {
	if cut := separator(args); cut >= 0 {
		args = args[:cut]
	}
	var cli grammar
	catalog := must(vendors.Load(t.TempDir()))
	parsed, err := must(newParser(&cli, console.Console{Out: io.Discard, Err: io.Discard})).Parse(args)
	if err == nil {
		err = checkFlags(parsed)
	}
	if err == nil {
		_, err = config.Load(config.Dirs{Cwd: t.TempDir(), Config: t.TempDir()}, cli.Settings, "", catalog.Check)
	}
	if err == nil && len(cli.Run.Words) > 0 {
		err = catalog.Check(cli.Run.Words[0])
	}
	if err != nil {
		t.Errorf("%s: %v: %v", page, args, err)
	}
}

func TestDocumentedFilesLoad(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"vendors/mine/agent.toml": blocks("docs/agents.md", "toml")[0], "tasks.toml": blocks("docs/batch.md", "toml")[0], "prompts/docs.md": "x",
	} {
		path := filepath.Join(dir, name)
		must(0, os.MkdirAll(filepath.Dir(path), 0o755))
		must(0, os.WriteFile(path, []byte(content), 0o600))
	}
	if tasks := must(batch.ReadTasks(dir+"/tasks.toml", must(vendors.Load(dir)), "mine")); len(tasks) != 3 || tasks[1].Name != "docs.claude" {
		t.Errorf("got %+v", tasks)
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range pages() {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)[)#]`).FindAllStringSubmatch(read(page), -1) {
			if _, err := os.Stat(filepath.Join(root, filepath.Dir(page), link[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}
