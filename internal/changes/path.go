package changes

import "path"

// Join is path.Join for a clean directory and one name.
func Join(dir, name string) string {
	if dir == "." {
		return name
	} else if name == "." {
		return dir
	}
	return dir + "/" + name
}

// Split undoes Join.
func Split(file string) (dir, name string) {
	if dir, name = path.Split(file); dir == "" {
		return ".", name
	}
	return dir[:len(dir)-1], name
}

// PathSet is a set of paths in a tree.
type PathSet map[string]bool

// Covers reports whether file or a directory above it is in the set.
func (s PathSet) Covers(file string) bool {
	for len(s) > 0 && file != "." && !s[file] {
		file, _ = Split(file)
	}
	return s[file]
}
