package audit

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// plainKeys lists, by section, the settings that can name no program and no file. * stands for a subsection.
var plainKeys = map[string]string{
	"core": `repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks autocrlf eol safecrlf
		sparsecheckout sparsecheckoutcone quotepath longpaths untrackedcache splitindex preloadindex compression sharedrepository
		trustctime checkstat abbrev whitespace commitgraph multipackindex`,
	"extensions":  "objectformat refstorage worktreeconfig partialclone relativeworktrees",
	"user":        "name email useconfigonly",
	"branch.*":    "merge rebase description vscode-merge-base",
	"remote.*":    "fetch push mirror tagopt promisor partialclonefilter prune gh-resolved",
	"submodule":   "active recurse",
	"submodule.*": "active branch ignore shallow",
	"advice":      "detachedhead addignoredfile addembeddedrepo",
	"color":       "ui",
	"commit":      "gpgsign verbose",
	"diff":        "renames algorithm",
	"feature":     "manyfiles",
	"fetch":       "prune prunetags recursesubmodules",
	"gc":          "auto autodetach",
	"http":        "postbuffer",
	"index":       "version sparse",
	"init":        "defaultbranch",
	"lfs":         "repositoryformatversion",
	"lfs.*":       "access locksverify",
	"maintenance": "auto",
	"merge":       "ff conflictstyle",
	"pull":        "ff rebase",
	"push":        "default autosetupremote followtags",
	"rebase":      "autostash autosquash",
	"receive":     "denycurrentbranch denynonfastforwards",
	"rerere":      "enabled",
	"status":      "showuntrackedfiles",
	"tag":         "gpgsign",
	"uploadpack":  "allowfilter allowanysha1inwant",
}

// The patterns take only what git itself writes, so that no line can mean to git what it does not mean here.
var (
	headerLine  = pattern(`^[ \t]*\[([a-zA-Z]+)( "[^"\\\x00-\x1f]*")?\][ \t]*\r?\n?$`)
	settingLine = pattern(`^[ \t]*([a-zA-Z][a-zA-Z0-9-]*)[ \t]*(?:=[ \t]*((?:[^\\\x00-\x1f]|\t|\\["\\nt])*?))?[ \t]*\r?\n?$`)
	commentLine = pattern(`^[ \t]*([#;][^\\\r\n]*)?\r?\n?$`)
	// plainValues are the settings that are harmless with some values only.
	plainValues = pattern(`^(core\.fsmonitor=(false|)|core\.hookspath=/dev/null|core\.pager=cat|core\.editor=(true|:)|protocol\.\*\.allow=never` +
		`|submodule\.\*\.update=(checkout|rebase|merge|none)|branch\.\*\.(remote|pushremote)=(\.|[\w-]+))$`)
	networkURL = pattern(`^((https?|ssh|git)://\w|\w[\w.-]*@\w[\w.-]*:[\w~/])[\w.:/@~+%-]*$`)
)

// pattern is compiled when it is first needed, which most commands never do.
func pattern(text string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(text) })
}

// setting is a line of a config, under its header.
type setting struct {
	header, line string
}

// parse returns a key such as remote.*.url, or "" if the line or its header is not of the usual form.
func (s setting) parse() (key, value string) {
	header, line := headerLine().FindStringSubmatch(s.header), settingLine().FindStringSubmatch(s.line)
	if header == nil || line == nil {
		return "", ""
	}
	if header[2] != "" {
		header[1] += ".*"
	}
	return strings.ToLower(header[1] + "." + line[1]), line[2]
}

// settingsIn has an entry for each header too, since an unusual one can hold a setting.
func settingsIn(text string) (all []setting) {
	header := ""
	for _, line := range configLines(text) {
		line = strings.TrimSuffix(line, "\n")
		if strings.HasPrefix(strings.TrimSpace(line), "[") {
			header = line
		}
		all = append(all, setting{header, line})
	}
	return all
}

func worktreeIn(text string) (path string) {
	for _, s := range settingsIn(text) {
		if key, value := s.parse(); key == "core.worktree" {
			path = value
		}
	}
	return path
}

// plainConfig returns the lines of a config in gitDir that are harmless or that old had, and whether there are others.
func (c *check) plainConfig(gitDir, text, old string) (plain string, dropped bool) {
	had := map[setting]bool{}
	for _, s := range settingsIn(old) {
		had[s] = true
	}
	var kept strings.Builder
	for _, s := range settingsIn(text) {
		if had[s] || headerLine().MatchString(s.line) || commentLine().MatchString(s.line) || c.isPlain(gitDir, s) {
			kept.WriteString(s.line + "\n")
		} else {
			dropped = true
		}
	}
	return kept.String(), dropped
}

func (c *check) isPlain(gitDir string, s setting) bool {
	key, value := s.parse()
	dot := strings.LastIndex(key, ".")
	isPath := value != "" && !strings.ContainsAny(value, `"\#;`+"\t") && !strings.Contains(value, "  ") && value[0] != '~'
	switch key {
	case "":
		return false
	case "core.worktree": // git status enters the submodules of a work tree
		to := c.follow(gitDir, value)
		return isPath && to.steady && c.isWritable(to.path) && c.exists(to.path+"/.git")
	case "remote.*.url", "remote.*.pushurl", "submodule.*.url": // a push runs the hooks of a local repository
		path := strings.TrimPrefix(value, "file://")
		isLocal := isPath && !strings.ContainsAny(path, ":%") && !strings.HasPrefix(path, "-")
		return networkURL().MatchString(value) || isLocal && c.follow(strings.TrimSuffix(gitDir, "/.git"), path).steady
	}
	return slices.Contains(strings.Fields(plainKeys[key[:dot]]), key[dot+1:]) || plainValues().MatchString(key+"="+value)
}
