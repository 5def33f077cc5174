package gitignore

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// Git's versions disagree on "**" that follows plain text within a name.
var versionDependent = regexp.MustCompile(`[^/*]\*\*`)

func ignoreText(pieces []string) *rapid.Generator[string] {
	line := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 4), func(p []string) string { return strings.Join(p, "") }).
		Filter(func(line string) bool { return !versionDependent.MatchString(strings.TrimPrefix(line, "!")) })
	return rapid.Map(rapid.SliceOfN(line, 0, 5), func(lines []string) string { return strings.Join(lines, "\n") })
}

func TestAgreesWithGit(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("needs git")
	}
	top := t.TempDir()
	git := func(args ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), "git", args...)
		cmd.Dir, cmd.Env = top, []string{"GIT_CONFIG_NOSYSTEM=1"}
		output, err := cmd.Output()
		return string(output), err
	}
	dirs := []string{".", "a", "a/a", "a/a/B", "B", "B/a"}
	var files []string
	for _, dir := range dirs {
		for _, name := range []string{"b", "ab", "A.c", "a ", "\xe9", "é", "]", "-", "#a", "!", "*", "1", `\`, "["} {
			files = append(files, path.Join(dir, name))
		}
	}
	_, err := git("init", "-q")
	for _, file := range files {
		err = errors.Join(err, os.MkdirAll(filepath.Join(top, path.Dir(file)), 0o755), os.WriteFile(filepath.Join(top, file), nil, 0o644))
	}
	_, addErr := git("add", "a/a/b")
	if err := errors.Join(err, addErr, os.MkdirAll(top+"/.git/info", 0o755)); err != nil {
		t.Fatal(err)
	}
	common := []string{"a", "a", "b", "B", "/", "/", "*", "*", "**", "**/", "/**", "?", "!", "!", ".c", "[a-c]", "[!a]", "\xe9", "[[:upper:]]"}
	odd := []string{" ", `\ `, `\`, "#", "\r", "[", "]", "-", "[]-a]", "[^-]", `[\]]`, "[[:digit:]-]", "[[:no:]]", "[[:]", "[b-a]", `[+-\]]`, "\xef\xbb\xbf"}
	rapid.Check(t, func(t *rapid.T) {
		fold := rapid.Bool().Draw(t, "fold")
		text := ignoreText(common)
		if !fold { // git does not fold a capital that is escaped or alone in brackets
			text = rapid.OneOf(text, ignoreText(slices.Concat(common, odd)))
		}
		write := func(name string) string {
			content := text.Draw(t, name)
			if err := os.WriteFile(filepath.Join(top, name), []byte(content), 0o644); err != nil {
				t.Fatal(err)
			}
			return content
		}
		rules := Rules{Tracked: map[string]bool{"a/a/b": true}}.Clone()
		rules.Repositories["."] = Repository{Excludes: []string{write(".git/global"), write(".git/info/exclude")}, FoldCase: fold}
		for _, dir := range dirs[:3] {
			rules.Files[dir] = write(dir + "/.gitignore")
		}
		output, err := git("-c", "core.excludesFile=.git/global", "-c", "core.ignoreCase="+strconv.FormatBool(fold), "ls-files", "-zoi", "--exclude-standard")
		if err != nil {
			t.Fatal(err)
		}
		ignored, matcher := strings.Split(output, "\x00"), NewMatcher(rules)
		for _, file := range files {
			if got := matcher.Ignored(file, false); got != slices.Contains(ignored, file) {
				t.Fatalf("%q: ignored is %v, and git disagrees", file, got)
			}
		}
	})
}

func TestManyStarsEndQuickly(t *testing.T) {
	rules := Rules{Files: map[string]string{".": strings.Repeat("*a", 100) + "*b*"}}
	if name := strings.Repeat("a", 250); NewMatcher(rules).Ignored(name, false) || !NewMatcher(rules).Ignored(name+"b", false) {
		t.Error("wrong answer")
	}
}
