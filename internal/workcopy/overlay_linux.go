package workcopy

import (
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// overlaySupport reports whether scratch can hold upper directories, and lists the mounts in root, which an overlay would not show.
func overlaySupport(scratch, root string) (mounts []string, possible bool) {
	if unix.Setxattr(scratch, "user.agent-container", []byte("y"), 0) != nil {
		return nil, false
	}
	found, err := mountinfo.GetMounts(mountinfo.PrefixFilter(root))
	for _, mount := range found {
		mounts = append(mounts, mount.Mountpoint)
	}
	return mounts, err == nil
}
