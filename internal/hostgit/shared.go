package hostgit

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// sharedKeys make git behave as it does on the host. Each is a section, or a section and a name under any subsection.
// Whatever is not listed may be a credential, or names a program or file that only the host has.
var sharedKeys = strings.Fields(`
	add advice alias am annex apply blame branch checkout clean color column datalad fetch filter gitflow grep hook hooks init lfs log
	merge notes pull rebase rerere revert stash status submodule versionsort worktree
	author committer user.name user.email user.useconfigonly i18n commit.cleanup commit.verbose tag.sort format.pretty pretty
	core.abbrev core.attributesfile core.autocrlf core.checkstat core.commentchar core.commentstring core.eol core.excludesfile core.filemode
	core.ignorecase core.precomposeunicode core.quotepath core.safecrlf core.symlinks core.trustctime core.untrackedcache core.whitespace
	core.sparsecheckout extensions.objectformat extensions.partialclone
	diff.algorithm diff.context diff.mnemonicprefix diff.noprefix diff.renames diff.renamelimit diff.submodule diff.ignoresubmodules diff.xfuncname
	push.default push.autosetupremote push.followtags push.recursesubmodules protocol.allow
	remote.url remote.pushurl remote.fetch remote.push remote.pushdefault remote.tagopt remote.promisor remote.partialclonefilter
	remote.annex-uuid remote.annex-ignore`)

// unsharedKeys are the exceptions in those sections.
var unsharedKeys = []string{"init.templatedir", "init.defaultrefformat", "init.defaultsubmodulepathconfig", "lfs.storage"}

// SecretWords are in the names of settings that hold credentials.
var SecretWords = []string{"token", "pass", "secret", "credential", "apikey", "header"}

// Shared returns the setting as an agent may see it, and whether it may.
func (s Setting) Shared() (Setting, bool) {
	section, _, name := s.Parts()
	secret := slices.ContainsFunc(SecretWords, func(word string) bool { return strings.Contains(name, word) })
	if secret || slices.Contains(unsharedKeys, s.Key) || !slices.Contains(sharedKeys, section) && !slices.Contains(sharedKeys, section+"."+name) {
		return s, false
	}
	s.Key, s.Value = withoutPassword(s.Key), withoutPassword(s.Value)
	return s, true
}

// withoutPassword drops the tokens that clones and CI checkouts leave in addresses.
func withoutPassword(text string) string {
	if !strings.Contains(text, "://") || !strings.Contains(text, "@") {
		return text
	}
	return regexp.MustCompile(`(?i)((?:https?|ftps?)://)[^/\s]+@`).ReplaceAllString(text, "$1")
}

// Parts splits the key. The subsection, if there is one, keeps the dot before it.
func (s Setting) Parts() (section, subsection, name string) {
	first, last := max(0, strings.IndexByte(s.Key, '.')), max(0, strings.LastIndexByte(s.Key, '.'))
	return s.Key[:first], s.Key[first:last], strings.TrimPrefix(s.Key[last:], ".")
}

// Format writes settings as a config file.
func Format(settings []Setting) string {
	var text strings.Builder
	quote, open := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`), ""
	for _, s := range settings {
		section, subsection, name := s.Parts()
		if subsection != "" {
			section += ` "` + quote.Replace(subsection[1:]) + `"`
		}
		if section != open {
			open = section
			fmt.Fprintf(&text, "[%s]\n", section)
		}
		fmt.Fprintf(&text, "\t%s = \"%s\"\n", name, quote.Replace(s.Value))
	}
	return text.String()
}
