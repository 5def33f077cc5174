package merge

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/merge/treetest"
)

// rerunWithMounts reports whether the test has been run by a child with a mount namespace of its own.
func rerunWithMounts(t *testing.T) bool {
	const variable = "MERGE_TEST_MOUNTS"
	if os.Getenv(variable) != "" {
		return false
	}
	attributes := &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if os.Geteuid() != 0 {
		attributes.Cloneflags = syscall.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	rerun(t, attributes, variable+"=1")
	return true
}

// onTmpfs puts the workspace and the journal on a small disk of their own.
func onTmpfs(t *testing.T, base, task files) (w *world, disk string) {
	w, disk = newWorld(t, base, nil, task), treetest.Dir(t)
	if err := unix.Mount("tmpfs", disk, "tmpfs", 0, "size=512k"); err != nil {
		t.Skipf("no tmpfs: %v", err)
	}
	t.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })
	w.Workspace, w.JournalDir = disk+"/work", disk+"/journal"
	check(t, os.Mkdir(w.Workspace, 0o755))
	base.Write(t, w.Workspace)
	return w, disk
}

// fill uses up the blocks of a small disk.
func fill(t *testing.T, name string) {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	check(t, err)
	defer file.Close()
	if _, err := io.WriteString(file, strings.Repeat("x", 2<<20)); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
}

func TestTheDiskFillsAtEachStep(t *testing.T) {
	if rerunWithMounts(t) {
		return
	}
	failures := 0
	for full, reached := 1, true; reached; full++ {
		w, disk := onTmpfs(t, everyBase, everyTask)
		w.addLinks()
		before := w.state(true)
		reached = false
		onWrite(t, func(n int) error {
			if reached = n >= full; reached {
				fill(t, disk+"/filler") // again and again, so that nothing that is freed helps
			}
			return nil
		})
		if err := w.plan().Apply(t.Context()); err == nil {
			w.expect(everyBase.With(everyTask))
		} else {
			expectError(t, err, "no space left", "nothing was changed")
			w.expectUnchanged(before)
			failures++
		}
	}
	if failures == 0 {
		t.Error("the disk was never too full")
	}
}

// acl lets user 12345 read, in the kernel's format.
func acl() []byte {
	const owner, user, group, mask, others, unset = 1, 2, 4, 16, 32, 0xffffffff
	data := binary.LittleEndian.AppendUint32(nil, 2)
	for _, e := range [][3]uint32{{owner, 7, unset}, {user, 4, 12345}, {group, 0, unset}, {mask, 4, unset}, {others, 0, unset}} {
		data = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(data, e[0]|e[1]<<16), e[2])
	}
	return data
}

func TestAttributesStayOrAreInherited(t *testing.T) {
	const access = "system.posix_acl_access"
	w := newWorld(t, files{"own": text("1"), "shared/plain": text("1")}, nil, files{"own": text("2"), "shared/plain": text("2"), "shared/sub/new": text("")})
	if err := errors.Join(unix.Setxattr(w.path("own"), "user.origin", []byte("lab"), 0), unix.Setxattr(w.path("own"), access, acl(), 0),
		unix.Setxattr(w.path("shared"), "system.posix_acl_default", acl(), 0)); err != nil {
		t.Skipf("this disk has no ACLs: %v", err)
	}
	w.shell("chmod u-w own")
	attribute := func(name, key string) string {
		value := make([]byte, 1000)
		n, _ := unix.Getxattr(w.path(name), key, value)
		return string(value[:max(n, 0)])
	}
	before := attribute("own", access)
	w.apply()
	w.expect(files{"own": withMode(0o540, "2"), "shared/plain": text("2"), "shared/sub/new": text("")})
	if attribute("own", access) != before || attribute("own", "user.origin") != "lab" {
		t.Error("a file lost an attribute")
	}
	if attribute("shared/plain", access) != "" {
		t.Error("a file gained an ACL")
	}
	if attribute("shared/sub", access) == "" || attribute("shared/sub/new", access) == "" {
		t.Error("the default ACL was not inherited")
	}
}

// TestASharedProject has a user who is not root work among the files of a colleague.
func TestASharedProject(t *testing.T) {
	const variable, user, colleague, project, foreign = "MERGE_TEST_WORLD", 65534, 12345, 23456, 34567
	if root := os.Getenv(variable); root != "" {
		w := worldAt(t, root)
		w.apply()
		treetest.Store(t, root+"/sets/0", files{"theirs": withMode(0o664, "22"), "locked": text("1")}, files{"theirs": withMode(0o775, "22"), "locked": text("2")})
		_ = w.refused("theirs belongs to another user", "locked is not writable")
		return
	}
	if os.Geteuid() != 0 {
		t.Skip("only root can make another user's files")
	}
	base := files{"mine": text("1"), "theirs": withMode(0o664, "1"), "foreign": text("1"), "locked": text("1"), "shared/f": text("")}
	w := newWorld(t, base, nil, files{"mine": text("22"), "theirs": withMode(0o664, "22"), "foreign": text("22"), "shared/sub/new": text("")})
	treetest.Shell(t, w.Workspace, "chown -R $1:$1 ..; chgrp $3 mine shared; chmod g+s shared; chown $2:$3 theirs locked; chgrp $4 foreign",
		fmt.Sprint(user), fmt.Sprint(colleague), fmt.Sprint(project), fmt.Sprint(foreign))
	rerun(t, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user, Groups: []uint32{project}}}, variable+"="+w.root)
	got := w.shell("test -g shared/sub; stat -c %u:%g:%s mine theirs foreign shared/sub/new | xargs")
	if want := "65534:23456:2 12345:23456:2 65534:34567:2 65534:23456:0\n"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
