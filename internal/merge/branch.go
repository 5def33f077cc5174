package merge

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// BranchSource is a task's work, with what is needed to commit it.
type BranchSource struct {
	Source
	// Base is the commit that HEAD was at submission. It is empty if HEAD was unborn.
	Base string
	// Tip is the commit that the task's own HEAD came to, if that is another.
	Tip     string
	Message string
}

// Branched tells where a source's work is.
type Branched struct {
	Task string
	// Branch and Commit are empty if the task changed nothing that git records.
	Branch, Commit string
	// Existed tells that the branch was there already, with the same content.
	Existed bool
	// Uncommitted tells that the commit's parent holds the user's uncommitted changes.
	Uncommitted bool
}

const uncommittedMessage = "Uncommitted changes that the task started from\n\nThese were in the work tree when the task was submitted. They are not the agent's work.\n"

// Branch makes a branch for each source, named prefix plus its name: all of them, or none.
// It leaves the work tree, the index, HEAD and every existing branch alone, and runs no hook.
func Branch(ctx context.Context, r Repository, prefix string, sources []BranchSource) ([]Branched, error) {
	if err := r.checkIdentity(ctx); err != nil {
		return nil, err
	}
	scratch, err := os.MkdirTemp("", "agent-container-branch-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	r.index = filepath.Join(scratch, "index")
	listing, err := r.git(ctx, nil, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
	if err != nil {
		return nil, err
	}
	names := &branchNames{existing: strings.Split(listing, "\n")}
	var all []Branched
	var updates strings.Builder
	for _, source := range sources {
		b, err := r.branch(ctx, names, branchName(prefix, source.Name), source)
		if err != nil {
			return nil, fmt.Errorf("%q: %w\nno branch was made", source.Name, err)
		}
		if all = append(all, b); b.Branch != "" && !b.Existed {
			fmt.Fprintf(&updates, "create refs/heads/%s %s\n", b.Branch, b.Commit)
		}
	}
	// One transaction, which fails if any of the names has been taken meanwhile. A kill would leave its locks.
	if _, err := r.git(context.WithoutCancel(ctx), strings.NewReader(updates.String()), "update-ref", "--no-deref", "-m", "agent-container apply", "--stdin"); err != nil {
		return nil, fmt.Errorf("%w\nno branch was made", err)
	}
	return all, nil
}

func (r Repository) checkIdentity(ctx context.Context) error {
	// Without useConfigOnly git makes up an address from the node's name. With it, git ignores $EMAIL.
	strict := "user.useConfigOnly=" + strconv.FormatBool(r.Programs.Getenv("EMAIL") == "")
	if _, err := r.git(ctx, nil, "rev-parse", "--git-dir"); errors.Is(err, exec.ErrNotFound) {
		return errors.New("making a branch needs git, which is not on PATH; install or load git, then try again")
	} else if err != nil {
		return err
	}
	for _, role := range []string{"GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"} {
		if _, err := r.git(ctx, nil, "-c", strict, "var", role); err != nil {
			return errors.New("git does not know who you are; run `git config --global user.name NAME` and `git config --global user.email ADDRESS`, then try again")
		}
	}
	return nil
}

func (r Repository) branch(ctx context.Context, names *branchNames, name string, source BranchSource) (Branched, error) {
	b := Branched{Task: source.Name}
	base := source.Tip
	if base == "" && source.Base != "" {
		var err error
		if base, err = r.git(ctx, nil, "rev-parse", "--verify", "--end-of-options", source.Base+"^{commit}"); err != nil {
			return b, fmt.Errorf("the commit that it started from, %s, is no longer in the repository; apply it without --branch", source.Base)
		}
	}
	baseTree, before, after, err := r.writeTrees(ctx, base, source)
	if err != nil || before == after && source.Tip == "" {
		return b, err
	}
	trees, messages := []string{after}, []string{source.Message}
	if source.Tip != "" && after == baseTree { // it has committed everything
		trees = nil
	} else if b.Uncommitted = before != baseTree && source.Tip == ""; b.Uncommitted {
		trees, messages = []string{before, after}, []string{uncommittedMessage, source.Message}
	}
	b.Branch, b.Existed = names.claim(name, func(existing string) bool {
		b.Commit = r.tipIfSame(ctx, existing, base, trees)
		return b.Commit != ""
	})
	if b.Existed {
		return b, nil
	}
	b.Commit = base
	for i, tree := range trees {
		args := []string{"commit-tree", tree}
		if b.Commit != "" {
			args = append(args, "-p", b.Commit)
		}
		if b.Commit, err = r.git(ctx, strings.NewReader(strings.TrimSpace(strings.ReplaceAll(messages[i], "\x00", ""))+"\n"), args...); err != nil {
			return b, err
		}
	}
	return b, nil
}

// tipIfSame returns a branch's commit if the branch is base followed by exactly these trees.
func (r Repository) tipIfSame(ctx context.Context, branch, base string, trees []string) (tip string) {
	commit, _ := r.git(ctx, nil, "rev-parse", "refs/heads/"+branch)
	tip = commit
	for _, tree := range slices.Backward(trees) {
		listing, err := r.git(ctx, nil, "rev-parse", commit, commit+"^{tree}", commit+"^@")
		ids := strings.Fields(listing)
		if err != nil || commit == "" || len(ids) < 2 || ids[1] != tree {
			return ""
		}
		commit = strings.Join(ids[2:], " ")
	}
	if commit != base {
		return ""
	}
	return tip
}

// branchName keeps the prefix's slashes, and of the rest only what is valid in a ref and safe in a shell.
func branchName(prefix, task string) string {
	const longestPart = 100
	parts := strings.Split(prefix+strings.ReplaceAll(task, "/", "-"), "/")
	for i, part := range parts {
		words := strings.FieldsFunc(part, func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) })
		part = strings.Join(words, "-")
		if parts[i] = strings.ToValidUTF8(part[:min(len(part), longestPart)], ""); parts[i] == "" || parts[i] == "HEAD" {
			parts[i] = "task"
		}
	}
	return strings.Join(parts, "/")
}

// branchNames ignores letter case, as the disk that holds the refs may.
type branchNames struct{ existing, claimed []string }

// claim returns the first of name, name-2, name-3 and so on that is free, or that exists and is reusable.
func (n *branchNames) claim(name string, reusable func(string) bool) (claimed string, existed bool) {
	all := slices.Concat(n.existing, n.claimed)
	isBelow := func(inner, outer string) bool {
		return strings.HasPrefix(strings.ToLower(inner), strings.ToLower(outer)+"/")
	}
	// A ref cannot lie below another, so with a branch "agent" the name "agent/x" becomes "agent-x".
	if slices.ContainsFunc(all, func(other string) bool { return isBelow(name, other) }) {
		name = strings.ReplaceAll(name, "/", "-")
	}
	claimed = name
	for number := 2; slices.ContainsFunc(all, func(other string) bool { return strings.EqualFold(other, claimed) || isBelow(other, claimed) }); number++ {
		if existed = slices.Contains(n.existing, claimed) && !slices.Contains(n.claimed, claimed) && reusable(claimed); existed {
			break
		}
		claimed = name + "-" + strconv.Itoa(number)
	}
	n.claimed = append(n.claimed, claimed)
	return claimed, existed
}
