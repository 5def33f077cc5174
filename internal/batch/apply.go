package batch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/vendors"
)

// ApplyOptions say which patches to apply, and how far.
type ApplyOptions struct {
	// Names picks tasks in any state. With none, every task that is done and not yet applied is picked.
	Names []string
	// Yes accepts changes to auto-run files unasked.
	Yes    bool
	DryRun bool
}

// Apply applies the patches to the workspace: all of them, or none.
func (b *Batch) Apply(ctx context.Context, catalog vendors.Catalog, con console.Console, options ApplyOptions) error {
	if !paths.IsDir(b.Workspace) {
		return fmt.Errorf("the batch's workspace, %s, is gone; where it is now, run `agent-container batch diff %s TASK | git apply`", b.Workspace, b.ID)
	}
	results, indexes, err := b.applicable(ctx, options.Names)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "agent-container-apply-")
	if err != nil {
		return err
	}
	defer func() { _ = paths.RemoveTree(scratch) }()
	patcher := patcher{programs: b.programs, gitDir: filepath.Join(scratch, "git")}
	if err := patcher.init(ctx); err != nil {
		return err
	}
	patches, touched, err := b.rehearse(ctx, patcher, indexes, filepath.Join(scratch, "rehearsal"))
	if err != nil {
		return fmt.Errorf("%w\nnothing was changed", err)
	}
	if risky := b.autoRun(touched, plan.AutoRunFiles(catalog)); len(risky) > 0 {
		con.Say("the patches change files that run on the host unasked:%s", console.Listing(risky))
		if !options.Yes && !options.DryRun && (!con.CanAsk() || !con.Confirm(ctx, "Apply them?")) {
			return errors.New("nothing was changed; read them with `agent-container batch diff`, then apply with --yes")
		}
	}
	if options.DryRun {
		con.Say("%d patch(es) would apply cleanly to %d file(s)", len(indexes), len(touched))
		return nil
	}
	// One call, which checks everything before it writes anything, and which Ctrl-C does not cut short.
	if _, err := patcher.apply(context.WithoutCancel(ctx), b.Workspace, patches); err != nil {
		return err
	}
	for _, i := range indexes {
		results[i].Applied = true
		err = errors.Join(err, jsonfile.Write(b.File(i, "json"), results[i]))
	}
	con.Say("applied %d patch(es) to %d file(s) in %s", len(indexes), len(touched), console.Line(b.Workspace))
	return err
}

func (b *Batch) applicable(ctx context.Context, names []string) (results []Result, indexes []int, err error) {
	selected, selectErr := b.Select(names)
	results, err = b.Status(ctx)
	if err = errors.Join(selectErr, err); err != nil {
		return nil, nil, err
	}
	chosen := map[string]string{}
	for i, result := range results {
		if result.Applied && len(names) == 0 {
			chosen[b.Tasks[i].Group] = ""
		}
	}
	for _, i := range selected {
		task, result := b.Tasks[i], results[i]
		rival, taken := chosen[task.Group]
		switch {
		case len(names) == 0 && (result.State != Done || taken && rival == ""):
		case !paths.Exists(b.File(i, "patch")):
			return nil, nil, fmt.Errorf("%q is %s and has no patch; leave it out", task.Name, result.State)
		case result.FilesChanged == 0:
		case taken:
			return nil, nil, fmt.Errorf("%q and %q answer the same task; name the tasks to apply", rival, task.Name)
		default:
			chosen[task.Group], indexes = task.Name, append(indexes, i)
		}
	}
	if len(indexes) == 0 {
		return nil, nil, errors.New("there is no patch left to apply; `agent-container batch status` shows the tasks")
	}
	return results, indexes, nil
}

// rehearse applies the patches in turn to copies of the files that they touch. Given
// all at once, git would let one patch's new file overwrite another's.
func (b *Batch) rehearse(ctx context.Context, p patcher, indexes []int, dir string) (all []byte, touched []string, err error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, nil, err
	}
	patches, needed := make([][]byte, len(indexes)), map[string]bool{}
	for n, i := range indexes {
		if patches[n], err = os.ReadFile(b.File(i, "patch")); err != nil {
			return nil, nil, err
		}
		listing, err := p.apply(ctx, dir, patches[n], "--numstat", "-z")
		if err != nil {
			return nil, nil, err
		}
		for line := range strings.SplitSeq(strings.TrimSuffix(listing, "\x00"), "\x00") {
			fields := strings.SplitN(line, "\t", 3)
			touched = append(touched, fields[len(fields)-1])
			for name := filepath.Clean(fields[len(fields)-1]); filepath.IsLocal(name) && name != "."; name = filepath.Dir(name) {
				needed[name] = true
			}
		}
	}
	if err := copyTree(ctx, b.Workspace, dir, func(name string) bool { return needed[name] }); err != nil {
		return nil, nil, err
	}
	for n, i := range indexes {
		if _, err := p.apply(ctx, dir, patches[n]); err != nil {
			return nil, nil, fmt.Errorf("the patch of %q does not fit the workspace or an earlier patch: %w\nname the tasks to apply, leaving it out", b.Tasks[i].Name, err)
		}
	}
	return bytes.Join(patches, nil), slices.Compact(slices.Sorted(slices.Values(touched))), nil
}

// autoRun picks the files that are, hold or lie in something that runs unasked, at any depth.
func (b *Batch) autoRun(touched, known []string) []string {
	known = append(known, b.AutoRun...)
	return slices.DeleteFunc(slices.Clone(touched), func(name string) bool {
		name = strings.ToLower(name) // a macOS disk ignores case
		return !slices.ContainsFunc(known, func(auto string) bool {
			auto = strings.ToLower(auto)
			return strings.Contains("/"+name+"/", "/"+auto+"/") || paths.Within(auto, name)
		})
	})
}

// patcher runs host git with an empty repository and no configuration, so nothing in the workspace can make it run a command.
type patcher struct {
	programs host.Programs
	gitDir   string
}

func (p patcher) init(ctx context.Context) error {
	if _, err := p.git(ctx, "/", nil, "init", "-q", "--bare", "--template="); err != nil {
		return fmt.Errorf("applying patches needs git on this host: %w", err)
	}
	return errors.Join(os.Mkdir(filepath.Join(p.gitDir, "info"), 0o700), os.WriteFile(filepath.Join(p.gitDir, "info/attributes"), []byte(exactBytes), 0o600))
}

func (p patcher) apply(ctx context.Context, dir string, patch []byte, options ...string) (string, error) {
	return p.git(ctx, dir, patch, append([]string{"--work-tree", dir, "apply", "--whitespace=nowarn"}, options...)...)
}

func (p patcher) git(ctx context.Context, dir string, input []byte, args ...string) (string, error) {
	cmd := p.programs.Command(ctx, "git", args...)
	cmd.Dir, cmd.Stdin = dir, bytes.NewReader(input)
	cmd.Env = []string{"GIT_DIR=" + p.gitDir, "HOME=" + p.gitDir, "GIT_CONFIG_NOSYSTEM=1", "LD_LIBRARY_PATH=" + p.programs.Getenv("LD_LIBRARY_PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of the terminal's Ctrl-C
	output, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = errors.New(strings.TrimSpace(string(exit.Stderr)))
	}
	return string(output), err
}
