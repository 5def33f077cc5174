package changes

import "io/fs"

// FileID is what the hard links of one file have in common.
type FileID struct{ Device, Inode uint64 }

// ID identifies the file on this node.
func (i Info) ID() FileID { return FileID{i.Device, i.Inode} }

// IsLinked reports whether this is a file or a symbolic link that has further names.
func (i Info) IsLinked() bool { return i.Names > 1 && i.IsFile() }

// Linked is a file that has several names, of which some were seen.
type Linked struct {
	Names, Seen uint32
	UID         uint32
	Mode        fs.FileMode
	Ctime       int64
}

// HasOtherNames reports whether some names were not seen.
func (l Linked) HasOtherNames() bool { return l.Seen < l.Names }

// Links holds the files that have several names.
type Links map[FileID]Linked

// Count adds names, each of which must come only once.
func (l Links) Count(entries ...Info) {
	for i := range entries {
		if e := &entries[i]; e.IsLinked() {
			l.Add(e.ID(), Linked{Names: e.Names, Seen: 1, UID: uint32(e.UID), Mode: e.Mode, Ctime: e.Ctime})
		}
	}
}

// Add adds the names of a file that were seen elsewhere.
func (l Links) Add(id FileID, more Linked) {
	known := l[id]
	more.Names, more.Seen = max(more.Names, known.Names), more.Seen+known.Seen
	l[id] = more
}
