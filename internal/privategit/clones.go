package privategit

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// Lenders has the user's object directories, by the paths that they have inside.
type Lenders map[string]string

// LendersOf lists the directories that some repositories borrow.
func LendersOf(repositories []Repository) Lenders {
	lenders := Lenders{}
	for _, repository := range repositories {
		if repository.Borrowed != "" {
			lenders[path.Join(repository.Borrowed, objectsDir)] = repository.objects().Dir
		}
	}
	return lenders
}

// CompleteClones gives each local clone of an agent's repository the objects that it would have copied from the user's.
// Until then it borrows them from a path that exists only inside.
func (l Lenders) CompleteClones(gitDirs []string) (report []string) {
	for _, gitDir := range gitDirs {
		if len(l) == 0 || !paths.Exists(gitDir+"/"+alternatesFile) || paths.Real(gitDir) != gitDir {
			continue
		}
		clone, err := openDir(gitDir)
		if err == nil {
			err = errors.Join(l.complete(clone), clone.Close())
		}
		if err != nil {
			report = append(report, fmt.Sprintf("the clone in %q works only in the sandbox, since its objects could not be copied: %v", gitDir, err))
		}
	}
	return report
}

func (l Lenders) complete(clone dir) error {
	text, err := clone.read(alternatesFile, textfile.MiB)
	var others []string
	for line := range strings.Lines(text) {
		if source := l[strings.TrimSpace(line)]; source == "" {
			others = append(others, line)
		} else if err == nil {
			err = copyObjects(clone, source)
		}
	}
	switch {
	case err != nil || strings.Join(others, "") == text:
		return err
	case len(others) == 0:
		return clone.Remove(alternatesFile)
	}
	return clone.write(alternatesFile, strings.Join(others, ""))
}

func copyObjects(clone dir, source string) error {
	objects, err := openDir(source)
	if err != nil {
		return err
	}
	defer objects.Close()
	return objects.walk(".", func(name string, entry fs.DirEntry) error {
		if target := path.Join(objectsDir, name); entry.Type().IsRegular() && !clone.has(target) {
			return clone.copyFrom(objects, name, target)
		}
		return nil
	})
}
