package paths

import (
	"os"
	"path/filepath"
	"strings"
)

// Real resolves every symbolic link in path. Parts that do not exist are kept as spelled.
func Real(path string) string { return Links{}.Real(path) }

// Links remembers where each path that it has seen leads, or "" if that is no link. Planning
// asks about the same few directories hundreds of times, and homes are often on NFS.
type Links map[string]string

// Real is the package's Real, with the answers that l has already.
func (l Links) Real(path string) string {
	resolved, _ := l.Trace(path)
	return resolved
}

// Trace is Real, and also returns where each link that it followed lies.
func (l Links) Trace(path string) (resolved string, links []string) {
	const maxLinks = 40 // the kernel's own limit
	resolved = "/"
	for rest := path; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(resolved, name)
		if next == resolved {
			continue
		}
		target, seen := l[next]
		if !seen {
			target, _ = os.Readlink(next)
			l[next] = target
		}
		if target == "" || len(links) == maxLinks {
			resolved = next
			continue
		}
		links = append(links, next)
		if filepath.IsAbs(target) {
			resolved = "/"
		}
		rest = target + "/" + rest
	}
	return resolved, links
}
