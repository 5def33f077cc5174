//go:build !linux

package uncovered

import (
	"fmt"
	"syscall"
)

// identity tells the file at path from one that replaces it, and is "" if there is none. APFS uses no inode number twice.
func identity(path string) string {
	var stat syscall.Stat_t
	if syscall.Lstat(path, &stat) != nil {
		return ""
	}
	return fmt.Sprint(stat.Ino)
}
