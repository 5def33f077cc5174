// Package dockerfile reads a Dockerfile with the files that it copies, so that a build gets exactly what was approved.
package dockerfile

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// Name is the Dockerfile's name in the archive.
const Name = ".agent-container.dockerfile"

// maxBytes bounds the files, since every start reads them.
const maxBytes = 1e9

// Build is a Dockerfile and its part of the context.
type Build struct {
	// Path is the Dockerfile, and Dir the real path of its context.
	Path, Dir string
	// Files are the names in Dir that the build gets, sorted.
	Files []string
	// Digest changes with the Dockerfile, and with the name, content or executable bit of each file.
	Digest string

	text string
}

// Read finds what the Dockerfile at an absolute path needs. Its directory is the context.
func Read(file string) (*Build, error) {
	text, err := textfile.Read(file, textfile.MiB)
	if err != nil {
		return nil, fmt.Errorf("image: %w; correct --image", err)
	}
	b := &Build{Path: file, Dir: paths.Real(filepath.Dir(file)), text: text}
	if err = b.findFiles(); err == nil {
		b.Digest, err = b.archive(io.Discard)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read what %s copies: %w; copy less, or list it in .dockerignore", file, err)
	}
	return b, nil
}

func (b *Build) findFiles() error {
	root, err := os.OpenRoot(b.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	ignored, err := readIgnore(b.Dir, filepath.Base(b.Path))
	if err != nil {
		return err
	}
	found, size := map[string]bool{}, int64(0)
	visit := func(name string, entry fs.DirEntry, err error) error {
		if entry == nil {
			return nil // the builder names a missing source
		}
		isOurs := strings.Contains("/"+name+"/", "/.git/") || entry.Name() == config.ProjectFileName
		switch excluded := name != "." && ignored.excludes(name); {
		case entry.IsDir() && (isOurs || excluded && !ignored.hasExceptions()):
			return fs.SkipDir
		case isOurs || excluded || found[name] || name == Name:
			return nil
		case err != nil:
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if size += info.Size(); size > maxBytes {
			return errors.New("it is more than " + console.Size(maxBytes))
		}
		if name != "." && info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) == 0 {
			found[name] = true
		}
		return nil
	}
	names, links := b.matchSources(root)
	for _, link := range links {
		found[link] = true
	}
	for _, name := range names {
		if err := fs.WalkDir(root.FS(), name, visit); err != nil {
			return err
		}
	}
	b.Files = slices.Sorted(maps.Keys(found))
	return nil
}

// matchSources lists the names that the sources lead to, and the links on the way, which the builder follows within the context.
func (b *Build) matchSources(root *os.Root) (names, links []string) {
	for _, source := range sources(b.text) {
		matches, _ := fs.Glob(root.FS(), path.Join(".", path.Clean("/"+source)))
		for _, match := range matches {
			resolved, followed := paths.Links{}.Trace(filepath.Join(b.Dir, match))
			for _, link := range followed {
				if paths.Within(link, b.Dir) {
					links = append(links, paths.Rel(link, b.Dir))
				}
			}
			if paths.Within(resolved, b.Dir) {
				names = append(names, paths.Rel(resolved, b.Dir))
			}
		}
	}
	return names, links
}

// WriteArchive writes the context as a tar archive. It fails if a file is no longer as it was read, so nothing may use the archive before it returns.
func (b *Build) WriteArchive(out io.Writer) error {
	digest, err := b.archive(out)
	if err == nil && digest != b.Digest {
		err = errors.New("a file that it copies has just changed; run again")
	}
	return err
}

func (b *Build) archive(out io.Writer) (digest string, err error) {
	root, err := os.OpenRoot(b.Dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	sum := sha256.New()
	archive := tar.NewWriter(io.MultiWriter(out, sum))
	if err := archive.WriteHeader(&tar.Header{Name: Name, Mode: 0o644, Size: int64(len(b.text))}); err != nil {
		return "", err
	}
	if _, err := io.WriteString(archive, b.text); err != nil {
		return "", err
	}
	for _, name := range b.Files {
		if err := add(archive, root, name); err != nil {
			return "", err
		}
	}
	err = archive.Close()
	return fmt.Sprintf("%x", sum.Sum(nil)[:16]), err
}

// add makes each file readable to all, since root owns it in the image and the sandbox is not root.
func add(archive *tar.Writer, root *os.Root, name string) error {
	info, err := root.Lstat(name)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: 0o755}
	switch {
	case info.IsDir():
		header.Typeflag = tar.TypeDir
		return archive.WriteHeader(header)
	case info.Mode()&fs.ModeSymlink != 0:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = root.Readlink(name); err != nil {
			return err
		}
		return archive.WriteHeader(header)
	case info.Mode()&0o100 == 0:
		header.Mode = 0o644
	}
	file, err := root.OpenFile(name, textfile.OpenFlags, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	header.Size = info.Size()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(archive, file, header.Size)
	return err
}
