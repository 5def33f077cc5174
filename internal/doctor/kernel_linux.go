package doctor

import (
	"context"
	"os"
	"slices"
	"syscall"
)

// kernel tries what an unprivileged Apptainer depends on. Where an engine works without it, that is only a note.
func (d *doctor) kernel(ctx context.Context) {
	status := Skip
	if slices.ContainsFunc(d.report, func(c Check) bool { return c.Status == Fail }) {
		status = Warn
	}
	result := func(name string, err error, works, fix string) bool {
		if err != nil {
			d.add(name, status, err.Error(), fix)
		} else {
			d.add(name, OK, works, "")
		}
		return err == nil
	}
	unshare := func(flags uintptr) error {
		cmd := d.approved.Programs().Command(ctx, d.host.Executable, "--version")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: flags, UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: os.Getuid(), Size: 1}}}
		return cmd.Run()
	}
	result("user namespaces", unshare(syscall.CLONE_NEWUSER), "can be created",
		"use the site's setuid Apptainer (`module avail apptainer singularity`), or ask for user.max_user_namespaces > 0")
	fuse, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if result("fuse", err, "/dev/fuse opens", "without it Apptainer unpacks the image on every run; use --image host, or ask for access to /dev/fuse") {
		_ = fuse.Close()
	}
}
