package changes

// Linked identifies a file that has several names. It is the same on every node, and is
// another once the file gains, loses or moves a name.
type Linked struct {
	Inode uint64
	Ctime int64
	Names uint32
}

// IsLinked reports whether this is a file or a symbolic link that has further names.
func (e Entry) IsLinked() bool { return e.Names > 1 && e.IsFile() }

// Linked is what the entry has in common with its further names.
func (e Entry) Linked() Linked { return Linked{e.Inode, e.Ctime, e.Names} }

// Links counts the names that were seen of each linked file.
type Links map[Linked]uint32

// LinksIn counts the names in records that do not overlap.
func LinksIn(records ...*Record) Links {
	links := Links{}
	for _, record := range records {
		for _, listing := range record.Dirs {
			for entry := range listing.All() {
				if entry.IsLinked() {
					links[entry.Linked()]++
				}
			}
		}
	}
	return links
}

// HasAllNames reports whether every name of the file was seen.
func (l Links) HasAllNames(file Linked) bool { return l[file] >= file.Names }
