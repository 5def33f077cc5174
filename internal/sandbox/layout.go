package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/plan"
)

// makePrivate creates dir, and closes it to others. It keeps setgid, which group quotas rely on.
func makePrivate(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return os.MkdirAll(dir, 0o700)
	}
	if info.Mode().Perm()&0o077 != 0 {
		if err := os.Chmod(dir, info.Mode()&^0o077); err != nil {
			return fmt.Errorf("%w; an agent's home must be a directory of your own, so choose another", err)
		}
	}
	return nil
}

// layOut writes the generated files, the first-run files and the mount points.
func (r *Runtime) layOut(p *plan.Plan, prepared plan.Prepared, run *scratch) error {
	if err := writeFiles(prepared.FilesDir(), p.Files); err != nil {
		return r.ExplainScratch(err)
	}
	for _, repository := range p.Repositories { // they are filled while the engine starts
		if err := os.MkdirAll(filepath.Join(plan.GitDir(prepared.Scratch), repository.Name), 0o700); err != nil {
			return r.ExplainScratch(err)
		}
	}
	for _, seed := range p.Seeds { // first, since one may be a mount point too
		if err := WriteSeed(seed); err != nil {
			return r.ExplainData(err)
		}
	}
	var temporary []plan.MountPoint
	for _, point := range p.MountPoints {
		point.Root = prepared.Source(point.Root)
		created, err := makeMountPoint(point)
		if !point.Keep && len(created) > 0 {
			temporary = append(temporary, created...)
			err = errors.Join(err, run.recordMountPoints(temporary))
		}
		if err != nil {
			return r.ExplainData(err)
		}
	}
	return nil
}

func writeFiles(dir string, files map[string]string) error {
	problems := []error{os.Mkdir(dir, 0o755)}
	for name, content := range files {
		path, mode := filepath.Join(dir, name), fs.FileMode(0o644)
		if strings.HasSuffix(name, "/") {
			problems = append(problems, os.MkdirAll(path, 0o755))
			continue
		}
		if strings.HasPrefix(content, "#!") {
			mode = 0o755
		}
		problems = append(problems, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), mode))
	}
	return errors.Join(problems...)
}

// makeMountPoint creates a mount point where the agent may have written, and returns each part that it created.
func makeMountPoint(point plan.MountPoint) (created []plan.MountPoint, err error) {
	root, err := os.OpenRoot(point.Root)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	name := ""
	for part := range strings.SplitSeq(filepath.Clean(point.Name), "/") {
		name = filepath.Join(name, part)
		path, wantDir := filepath.Join(point.Root, name), point.IsDir || name != filepath.Clean(point.Name)
		info, err := root.Lstat(name)
		if errors.Is(err, fs.ErrNotExist) && !point.MustExist {
			if err = create(root, name, wantDir); err == nil {
				created = append(created, plan.MountPoint{Root: point.Root, Name: name, IsDir: wantDir})
				continue
			} else if errors.Is(err, fs.ErrExist) { // another run was quicker
				info, err = root.Lstat(name)
			}
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return created, fmt.Errorf("%q is needed as a mount point, inside a read-only directory; create it, or mount elsewhere", path)
		case err != nil:
			return created, fmt.Errorf("%s: %w", point.Root, err)
		case info.Mode()&fs.ModeSymlink != 0:
			return created, fmt.Errorf("%q is a link where a mount point is needed, and the engine would follow it; remove the link", path)
		case info.IsDir() != wantDir:
			return created, fmt.Errorf("%q is in the way of a mount point; move it", path)
		}
	}
	return created, nil
}

func create(root *os.Root, name string, isDir bool) error {
	if isDir {
		return root.Mkdir(name, 0o777)
	}
	file, err := root.OpenFile(name, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// removeMountPoints removes only what is still empty.
func removeMountPoints(points []plan.MountPoint) {
	for _, point := range slices.Backward(points) {
		root, err := os.OpenRoot(point.Root)
		if err != nil {
			continue
		}
		if info, err := root.Lstat(point.Name); err == nil && (info.IsDir() || info.Mode().IsRegular() && info.Size() == 0) {
			_ = root.Remove(point.Name)
		}
		_ = root.Close()
	}
}
