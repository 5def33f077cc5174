package apptainer

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/backend"
)

func hostRoot(spec backend.Spec) string { return filepath.Join(spec.Scratch, "root") }

// makeHostRoot lays out the empty root. The engine fills in the files under etc.
func makeHostRoot(spec backend.Spec) error {
	dir := hostRoot(spec)
	problems := []error{os.Mkdir(dir, 0o755)}
	for link, target := range backend.HostRootLinks() {
		problems = append(problems, os.Symlink(target, filepath.Join(dir, link)))
	}
	if err := errors.Join(append(problems, makeMountPoints(dir, nil))...); err != nil {
		return fmt.Errorf("%w; point TMPDIR at a directory with space", err)
	}
	return nil
}

// standardDirs and standardFiles are where the engine mounts its own things.
var (
	standardDirs  = []string{"dev", "etc", "home", "proc", "root", "sys", "tmp", "var", "var/tmp"}
	standardFiles = []string{"etc/group", "etc/hosts", "etc/passwd", "etc/resolv.conf"}
)

// makeMountPoints creates the standard mount points in dir, and those of mounts.
func makeMountPoints(dir string, mounts []backend.Mount) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	dirs, files := slices.Clone(standardDirs), slices.Clone(standardFiles)
	for _, mount := range mounts {
		if info, err := os.Stat(mount.Source); err == nil && info.IsDir() {
			dirs = append(dirs, mount.Target[1:])
		} else {
			dirs, files = append(dirs, filepath.Dir(mount.Target[1:])), append(files, mount.Target[1:])
		}
	}
	var problems []error
	for _, name := range slices.Concat(dirs, files) {
		if _, err := root.Lstat(name); err == nil {
			continue
		}
		if slices.Contains(dirs, name) {
			problems = append(problems, root.MkdirAll(name, 0o755))
		} else {
			problems = append(problems, root.WriteFile(name, nil, 0o644))
		}
	}
	return errors.Join(problems...)
}
