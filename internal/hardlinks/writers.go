package hardlinks

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

var errBeingWritten = errors.New("has it open for writing")

// checkWriters finds a program that would go on writing to the old file, so that the project would miss its work.
// It sees only the user's own processes on this node.
func checkWriters(files []*file) error {
	writers := map[fileID]string{}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, descriptor := range descriptors {
		var stat unix.Stat_t
		// The link's own mode says how the file was opened.
		if link, err := os.Lstat(descriptor); err == nil && link.Mode()&0o200 != 0 && unix.Stat(descriptor, &stat) == nil {
			writers[fileID{uint64(stat.Dev), stat.Ino}] = strings.Split(descriptor, "/")[2] //nolint:unconvert // the type differs between systems
		}
	}
	for _, f := range files {
		if pid, found := writers[idOf(f.Info)]; found {
			return fileError{f, fmt.Errorf("process %s %w", pid, errBeingWritten)}
		}
	}
	return nil
}
