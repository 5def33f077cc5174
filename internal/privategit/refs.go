package privategit

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
)

// values are refs, settings or small files, by name. A ref holds an id, or symbolic and the name of another.
type values map[string]string

const (
	symbolic = "ref: "
	head     = "HEAD"
	stashRef = "refs/stash"
	branches = "refs/heads/"
	// keptRefs holds the user's tips that a run rewrote or deleted.
	keptRefs      = "refs/agent-container/"
	packedRefs    = "packed-refs"
	maxPackedRefs = 256 << 20
)

// ownRefs belong to one work tree.
var ownRefs = []string{head, "ORIG_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "MERGE_AUTOSTASH"}

// differing lists the names at which two sets of values differ, in order.
func differing(a, b values) (names []string) {
	for name, value := range a {
		if b[name] != value {
			names = append(names, name)
		}
	}
	for name := range b {
		if _, found := a[name]; !found {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (v values) set(name, value string) {
	if v[name] = value; value == "" {
		delete(v, name)
	}
}

// isRefName follows git-check-ref-format(1), and also refuses what would be taken for an option.
func isRefName(name string) bool {
	if !strings.HasPrefix(name, "refs/") || strings.HasSuffix(name, ".") || strings.Contains(name, "..") || strings.Contains(name, "@{") ||
		strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r == 0x7f || strings.ContainsRune(`~^:?*[\`, r) }) {
		return false
	}
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock") {
			return false
		}
	}
	return !strings.HasPrefix(name, branches+"-") && !strings.HasPrefix(name, "refs/tags/-") && name != branches+head
}

// staysInside reports whether a ref is one that never reaches the user. A replacement would change what their git shows.
func staysInside(name string) bool {
	return name == stashRef || slices.ContainsFunc([]string{"refs/replace/", "refs/bisect/", "refs/worktree/", keptRefs}, func(prefix string) bool {
		return strings.HasPrefix(name, prefix)
	})
}

func (r *Repository) isRefValue(value string) bool {
	target, isSymbolic := strings.CutPrefix(value, symbolic)
	return r.isID(value) || isSymbolic && isRefName(target)
}

// readRefs reads the shared refs of a repository that keeps them in files. One that is damaged has its value in known.
func (r *Repository) readRefs(d dir, seen stamps, known values) (values, error) {
	refs := values{}
	seen.note(d, "refs")
	// Loose refs come first, since git packs one before it removes its file.
	err := d.walk("refs", func(name string, entry fs.DirEntry) error {
		if entry.IsDir() {
			seen.note(d, name)
		} else if value := d.line(name); !isRefName(name) {
			return nil
		} else if r.isRefValue(value) {
			refs[name] = value
		} else if d.has(name) {
			refs.set(name, known[name])
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	seen.note(d, packedRefs)
	packed, err := d.read(packedRefs, maxPackedRefs)
	idLength := 2 * r.objects().IDLength()
	for line := range strings.Lines(packed) {
		if id, name, _ := strings.Cut(strings.TrimSpace(line), " "); len(id) == idLength && refs[name] == "" && isHex(id) && isRefName(name) {
			refs[name] = id
		}
	}
	return refs, err
}

// resolve follows symbolic refs. It returns nothing for a branch that has no commit yet.
func resolve(refs values, value string) string {
	for range 5 {
		target, isSymbolic := strings.CutPrefix(value, symbolic)
		if !isSymbolic {
			return value
		}
		value = refs[target]
	}
	return ""
}

// writeRefs fills a new repository.
func writeRefs(d dir, refs values) error {
	packed := []byte("# pack-refs with: sorted \n")
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		if !strings.HasPrefix(refs[name], symbolic) {
			packed = append(append(append(append(packed, refs[name]...), ' '), name...), '\n')
		} else if err := d.write(name, refs[name]+"\n"); err != nil {
			return err
		}
	}
	return d.write(packedRefs, string(packed))
}

// moveRef changes a ref under git's lock, unless it no longer has the value from.
func moveRef(d dir, name, from, to string) error {
	next, err := d.lock(name)
	if err != nil {
		return err
	}
	defer next.drop()
	now := d.line(name)
	if now == "" || to == "" {
		inPack, err := takePacked(d, name, to == "" && (now == "" || now == from), now == "", from)
		if err != nil {
			return err
		} else if now == "" {
			now = inPack
		}
	}
	if now != from {
		return errBusy
	}
	if to == "" {
		next.drop()
		removeWithParents(d, name)
		removeWithParents(d, "logs/"+name)
		return nil
	}
	if _, err := next.WriteString(to + "\n"); err != nil {
		return err
	}
	if now == "" {
		_ = d.Remove(name) // an empty directory
	}
	return next.commit()
}

// takePacked returns a ref's packed value. With remove it takes the ref out, though with check only if it has the value from.
func takePacked(d dir, name string, remove, check bool, from string) (value string, err error) {
	var next *pending
	if remove {
		if next, err = d.lock(packedRefs); err != nil {
			return "", err
		}
		defer next.drop()
	}
	text, err := d.read(packedRefs, maxPackedRefs)
	before, after, found := strings.Cut(text, " "+name+"\n")
	if err != nil || !found {
		return "", err
	}
	start := strings.LastIndexByte(before, '\n') + 1
	if value = before[start:]; !remove || check && value != from {
		return value, nil
	}
	if strings.HasPrefix(after, "^") { // the commit of a tag
		_, after, _ = strings.Cut(after, "\n")
	}
	if _, err := next.WriteString(before[:start] + after); err != nil {
		return "", err
	}
	return value, next.commit()
}

// removeWithParents also removes the directories that are left empty, since a ref may come to have the name of one.
func removeWithParents(d dir, name string) {
	_ = d.Remove(name)
	for name = path.Dir(name); strings.Count(strings.TrimPrefix(name, "logs/"), "/") > 1 && d.Remove(name) == nil; {
		name = path.Dir(name)
	}
}
