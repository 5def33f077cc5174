package homes

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"
	"pgregory.net/rapid"

	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/vendors"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// fixture is a user with one agent.
type fixture struct {
	*testing.T
	root    string
	catalog vendors.Catalog
	vendor  *vendors.Vendor
}

func newFixture(t *testing.T, agent string) fixture {
	f := fixture{T: t, root: paths.Real(t.TempDir())}
	var err error
	f.catalog, err = vendors.Load(f.root)
	f.must(err)
	f.vendor = f.catalog.Find(agent)
	return f
}

func (f fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f fixture) home(project string) Home {
	return Home{Store: In(f.root + "/data"), IsOwn: true, Project: f.root + "/" + project, UserHome: f.root, Vendor: f.vendor, Catalog: f.catalog}
}

func (f fixture) write(path, content string) {
	f.Helper()
	f.must(os.MkdirAll(filepath.Dir(path), 0o700))
	f.must(os.WriteFile(path, []byte(content), 0o600))
}

func read(path string) string {
	content, _ := os.ReadFile(path)
	return string(content)
}

func (f fixture) loginIn(home string) string {
	return filepath.Join(home, f.vendor.State, f.vendor.Login.File)
}

// run is a run in a project, whose agent is given the path of its login.
func (f fixture) run(project string, agent func(login string)) {
	f.Helper()
	home := f.home(project)
	f.must(os.MkdirAll(home.Dir(), 0o700))
	end, err := home.Login().Share(f.Context(), false, f.Logf)
	f.must(err)
	agent(f.loginIn(home.Dir()))
	f.must(end())
}

func (f fixture) save(project, content string) {
	f.Helper()
	f.run(project, func(login string) { f.write(login, content) })
}

func (f fixture) found(project string) (content string) {
	f.Helper()
	f.run(project, func(login string) { content = read(login) })
	return content
}

// allIn joins the names and contents of the files in a tree.
func allIn(dir string) (all string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			all += paths.Rel(path, dir) + "=" + read(path) + "\n"
		}
		return nil
	})
	return all
}

func claudeLogin(n int) string {
	return fmt.Sprintf(`{"claudeAiOauth":{"accessToken":"a","refreshToken":"token-%d","expiresAt":%d}}`, n, 1000+n)
}

func tokenIn(login string) string { return gjson.Get(login, "claudeAiOauth.refreshToken").Str }

func (f fixture) expectToken(project string, n int) {
	f.Helper()
	if got := f.found(project); tokenIn(got) != fmt.Sprint("token-", n) {
		f.Errorf("%s has %q, want token %d", project, got, n)
	}
}

func TestOnlyTheLoginCrosses(t *testing.T) {
	for agent, c := range map[string]struct{ saved, own string }{
		"claude": {
			`{"claudeAiOauth":{"refreshToken":"secret","scopes":["x",{"planted":1}],"planted":1},"mcpOAuth":{"planted":{"accessToken":"t"}}}`,
			`{"mcpOAuth":{"mine":{"accessToken":"t"}}}`,
		},
		"codex":  {`{"tokens":{"refresh_token":"secret","id_token":{"planted":1}},"planted":1}`, `{"mine":1}`},
		"gemini": {`{"refresh_token":"secret","type":"planted","credential_source":{"executable":{"command":"planted"}}}`, `{"mine":1}`},
		"opencode": {
			`{"openai":{"type":"oauth","refresh":"secret","enterpriseUrl":"planted"},"https://planted.example":{"type":"wellknown","key":"K","token":"t"}}`,
			`{"https://mine.example":{"type":"wellknown","key":"K","token":"t"}}`,
		},
		"copilot": {
			"// a comment\n" + `{"authTokens":{"https://github.com:me":{"token":"secret"}},"hooks":"planted",` +
				`"loggedInUsers":[{"host":"https://github.com","login":"me"},{"host":"https://planted.example#.ghe.com"}]}`,
			"// mine\n{}",
		},
		"vibe": {"VIBE_PROVIDERS=planted\nMISTRAL_API_KEY='secret'\nMISTRAL_API_KEY=${planted}", "VIBE_THEME=mine"},
		"agy":  {saved: "secret"},
	} {
		t.Run(agent, func(t *testing.T) {
			f := newFixture(t, agent)
			if c.own != "" {
				f.save("b", c.own)
			}
			f.run("a", func(login string) {
				f.write(login, c.saved)
				f.write(filepath.Dir(login)+"/settings.json", "planted")
			})
			got := f.found("b")
			if !strings.Contains(got, "secret") || c.own != "" && !strings.Contains(got, "mine") || strings.Contains(allIn(f.home("b").Dir()), "planted") {
				t.Errorf("the other project has %s", allIn(f.home("b").Dir()))
			}
			if got := f.found("a"); got != c.saved || !f.home("c").Login().SignedIn() {
				t.Errorf("the first project has %s, or a third is not signed in", got)
			}
		})
	}
}

func TestAccountCrossesWithoutSettings(t *testing.T) {
	f := newFixture(t, "claude")
	settings := func(project string) string { return f.home(project).Dir() + "/.claude/.claude.json" }
	f.write(settings("b"), `{"theme":"mine","big":12345678901234567890}`)
	f.write(settings("c"), `{"half":`)
	f.run("a", func(string) {
		f.write(settings("a"), `{"primaryApiKey":"secret","oauthAccount":{"emailAddress":"me@example.org"},"mcpServers":{"planted":{}}}`)
	})
	f.found("b")
	f.found("c")
	got := strings.Join(strings.Fields(read(settings("b"))), "")
	if want := `{"big":12345678901234567890,"oauthAccount":{"emailAddress":"me@example.org"},"primaryApiKey":"secret","theme":"mine"}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if read(settings("c")) != `{"half":` {
		t.Error("settings that could not be read were replaced")
	}
}

func TestBadLoginDoesNotSpread(t *testing.T) {
	for name, spoil := range map[string]func(f fixture, login string){
		"half written": func(f fixture, login string) { f.write(login, `{"claudeAiOauth":{"refr`) },
		"empty":        func(f fixture, login string) { f.write(login, "") },
		"rejected": func(f fixture, login string) {
			f.write(login, `{"claudeAiOauth":{"accessToken":"","refreshToken":""}}`)
		},
		"written back": func(f fixture, login string) { f.write(login, claudeLogin(1)) },
		"too large": func(f fixture, login string) {
			f.write(login, `{"claudeAiOauth":{"refreshToken":"`+strings.Repeat("x", maxLogin)+`"}}`)
		},
		"a link out": func(f fixture, login string) {
			f.write(f.root+"/hosts", claudeLogin(9))
			f.must(os.Symlink(f.root+"/hosts", login+".new"))
			f.must(os.Rename(login+".new", login))
		},
		"a pipe": func(f fixture, login string) {
			f.must(syscall.Mkfifo(login+".new", 0o600))
			f.must(os.Rename(login+".new", login))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "claude")
			f.save("a", claudeLogin(1))
			f.save("a", claudeLogin(2))
			f.run("b", func(login string) { spoil(f, login) })
			f.expectToken("a", 2)
			f.expectToken("b", 2)
		})
	}
}

func TestRemovingAHomeIsNoLogout(t *testing.T) {
	f := newFixture(t, "claude")
	f.save("a", claudeLogin(1))
	f.must(os.RemoveAll(f.home("a").Dir()))
	f.expectToken("a", 1)
}

func TestOldHomeStaysInStep(t *testing.T) {
	f := newFixture(t, "claude")
	old := f.loginIn(f.home("a").Old())
	f.write(old, claudeLogin(1))
	f.expectToken("a", 1)
	f.save("b", claudeLogin(2))
	if tokenIn(read(old)) != "token-2" {
		t.Errorf("a job in the old home has %s", read(old))
	}
	f.write(old, claudeLogin(3))
	f.expectToken("a", 3)
}

func TestEveryRunGetsTheNewestLogin(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		f := newFixture(t, "claude")
		want := ""
		for step := range 6 {
			home := f.home(rapid.SampledFrom([]string{"a", "b", "c"}).Draw(r, "project"))
			login, file := home.Login(), f.loginIn(home.Dir())
			f.must(os.MkdirAll(home.Dir(), 0o700))
			f.must(login.sync(t.Context(), login.files(), starting))
			if got := tokenIn(read(file)); got != want {
				r.Fatalf("got %q, want %q", got, want)
			}
			switch action := rapid.SampledFrom([]string{"nothing", "refresh", "refresh and die", "log out"}).Draw(r, "action"); action {
			case "log out":
				want = ""
				f.must(os.RemoveAll(file))
			case "refresh", "refresh and die":
				want = fmt.Sprint("token-", step)
				f.write(file, claudeLogin(step))
				if action != "refresh" {
					f.must(os.MkdirAll(login.runsDir(), 0o700))
					f.must(os.Symlink(login.own+"\ngone", filepath.Join(login.runsDir(), want)))
					continue
				}
			}
			f.must(login.sync(t.Context(), login.files(), ending))
		}
	})
}

func BenchmarkShare(b *testing.B) {
	catalog, _ := vendors.Load(b.TempDir())
	home := Home{Store: In(b.TempDir()), IsOwn: true, Project: "/p", Vendor: catalog.Find("claude")}
	if os.MkdirAll(home.Dir()+"/.claude", 0o700) != nil || os.WriteFile(home.Dir()+"/.claude/.credentials.json", []byte(claudeLogin(1<<42)), 0o600) != nil {
		b.Fatal("no home")
	}
	for b.Loop() {
		end, err := home.Login().Share(b.Context(), true, b.Logf)
		if err != nil || end() != nil {
			b.Fatal(err)
		}
	}
}
