package privategit

import (
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/textfile"
)

// The files and directories in which git keeps an unfinished operation.
var operationNames = []string{"rebase-merge", "rebase-apply", "sequencer", "MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "SQUASH_MSG"}

// readOperation returns each file's content behind a mark, so that an empty file has a value too.
func readOperation(from *side, worktree string) (values, error) {
	const budget = 64 * textfile.MiB
	files, left := values{}, int64(budget)
	add := func(name string) error {
		text, err := from.read(name, left)
		files[strings.TrimPrefix(name, worktree+"/")], left = existsMark+text, left-int64(len(text))
		return err
	}
	for _, top := range operationNames {
		name := path.Join(worktree, top)
		info, err := from.Lstat(name)
		switch {
		case err != nil:
			continue
		case info.Mode().IsRegular():
			err = add(name)
		case info.IsDir():
			from.seen.note(from.dir, name)
			err = from.walk(name, func(name string, entry fs.DirEntry) error {
				if !entry.Type().IsRegular() || strings.HasSuffix(name, ".lock") {
					return fs.SkipDir
				}
				return add(name)
			})
		}
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

const existsMark = "+"

// writeOperation brings the files in a work tree's directory from one state to another.
func writeOperation(d dir, worktree string, from, to values) error {
	for _, name := range differing(from, to) {
		if content, exists := strings.CutPrefix(to[name], existsMark); !exists {
			_ = d.Remove(path.Join(worktree, name))
			if parent := path.Dir(name); parent != "." {
				_ = d.Remove(path.Join(worktree, parent)) // once it is empty
			}
		} else if err := d.write(path.Join(worktree, name), content); err != nil {
			return err
		}
	}
	return nil
}

// inertFiles hold ids, numbers, messages or patches, or nothing. Git takes no program or option from them.
var inertFiles = strings.Fields(`
	MERGE_HEAD MERGE_MODE MERGE_MSG SQUASH_MSG abort-safety amend applying autostash current-fixups dirtyindex drop_redundant_commits
	end final-commit head info interactive keep keep_redundant_commits last message message-fixup message-squash messageid msg msgnum
	next no-reschedule-failed-exec onto orig-head original-commit patch quiet quoted-cr rebasing rewritten rewritten-list rewritten-pending
	scissors sign signoff squash-onto stopped-sha threeway utf8 verbose cdate_is_adate ignore_date dropped`)

const strategies = `(ort|recursive|resolve|octopus|ours|subtree)`

// lineRules say which lines the other files may have.
var lineRules = map[string]string{
	"git-rebase-todo":         todoLine,
	"git-rebase-todo.backup":  todoLine,
	"done":                    todoLine,
	"todo":                    todoLine,
	"head-name":               `detached HEAD|refs/heads/\S+`,
	"update-refs":             `refs/heads/\S+|[0-9a-f]+`,
	"refs-to-delete":          `refs/rewritten/\S+`,
	"author-script":           `GIT_AUTHOR_(NAME|EMAIL|DATE)='([^']|'\\['!]')*'`,
	"allow_rerere_autoupdate": `--(no-)?rerere-autoupdate`,
	"strategy":                strategies,
	"strategy_opts":           `[ "'a-z0-9=%-]*`,
	"apply-opt":               `( ?'(-[Cp]\d+|--(ignore-(space-change|whitespace)|whitespace=[a-z-]+|reject))')*`,
	"opts":                    `\[options\]|\s*((no-commit|edit|allow-[a-z-]+|(keep|drop)-redundant-commits|signoff|record-origin|mainline|strategy-option|default-msg-cleanup) = [a-z0-9-]+|strategy = ` + strategies + `)`,
}

// todoLine is a comment, with any of the marks that git may choose for one, or any step but exec.
const todoLine = `\s*[#;@!$%^&|:].*|(p|pick|r|reword|e|edit|s|squash|f|fixup|d|drop|b|break|l|label|t|reset|m|merge|revert|noop)( .*)?|(u|update-ref) refs/heads/\S+`

// checkedOperation returns what of the agent's files may reach the user, and the steps that were left out since they run a command.
// What the user wrote themselves, which is in known, passes.
func checkedOperation(files, known values) (checked values, commands []string) {
	checked = values{}
	for name, content := range files {
		base := path.Base(name)
		rule, hasRule := lineRules[base]
		if known[name] == content || slices.Contains(inertFiles, base) || strings.Trim(base, "0123456789") == "" {
			checked[name] = content
			continue
		} else if !hasRule {
			continue
		}
		allowed, kept := regexp.MustCompile(`^(`+rule+`)?\s*$`), []string{existsMark}
		for line := range strings.Lines(content[len(existsMark):]) {
			if allowed.MatchString(line) || strings.Contains("\n"+strings.TrimPrefix(known[name], existsMark), "\n"+strings.TrimSuffix(line, "\n")+"\n") {
				kept = append(kept, line)
			} else if base == "git-rebase-todo" {
				commands = append(commands, strings.TrimSpace(line))
			}
		}
		if len(kept) > 1 || rule == todoLine || content == existsMark {
			checked[name] = strings.Join(kept, "")
		}
	}
	return checked, commands
}

// namedIDs lists the objects that an operation needs in order to go on.
func (r *Repository) namedIDs(files values) (ids []string) {
	for name, content := range files {
		if slices.Contains([]string{"MERGE_HEAD", "amend", "autostash", "head", "onto", "orig-head", "stopped-sha", "git-rebase-todo", "todo"}, path.Base(name)) {
			for line := range strings.Lines(content[len(existsMark):]) {
				words := strings.Fields(line)
				if i := slices.IndexFunc(words[:min(len(words), 3)], r.isID); i >= 0 && words[0] != "#" {
					ids = append(ids, words[i])
				}
			}
		}
	}
	return ids
}
