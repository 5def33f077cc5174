package host

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/paths"
)

func TestProgramsNeverComeFromWhereAnAgentWrites(t *testing.T) {
	dir := paths.Real(t.TempDir())
	var err error
	for _, name := range []string{"project/bin", "project-tools", "other"} {
		err = errors.Join(err, os.MkdirAll(dir+"/"+name, 0o700), os.WriteFile(dir+"/"+name+"/tool", []byte("#!/bin/sh\necho "+name+" $PATH $LD_LIBRARY_PATH $KEPT\n"), 0o700))
	}
	if err := errors.Join(err, os.Symlink("project/bin", dir+"/inward"), os.Symlink("../other", dir+"/project/outward")); err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir + "/project/bin")
	t.Setenv("PATH", dir+"/project/bin")
	search := strings.ReplaceAll(":.:D/project/bin:D/inward:D/project/outward:D/project/later:D/project-tools", "D", dir)
	facts := Facts{Env: map[string]string{"PATH": search, "LD_LIBRARY_PATH": search, "KEPT": "yes"}}
	programs := facts.Programs([]string{dir + "/project"})
	output, err := programs.Command(t.Context(), "tool").Output()
	if want := fmt.Sprintf("project-tools %[1]s/project-tools %[1]s/project-tools yes\n", dir); string(output) != want || facts.Env["PATH"] != search {
		t.Errorf("got %q, %v", output, err)
	}
	if err := (Programs{}).Command(t.Context(), "tool").Run(); !errors.Is(err, exec.ErrNotFound) {
		t.Errorf("the zero value gave %v", err)
	}
	if output, err := (Programs{}).Command(t.Context(), "/usr/bin/env").Output(); len(output) > 0 || err != nil {
		t.Errorf("the zero value passed on %q, %v", output, err)
	}
}

func TestLiveness(t *testing.T) {
	child := exec.CommandContext(t.Context(), "sleep", "60")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	pid := child.Process.Pid
	process := ProcessOf(pid)
	expect := func(what string, p Process, want Liveness) {
		t.Helper()
		if got := p.Liveness(); got != want {
			t.Errorf("%s (%s) is %d, want %d", what, string(p), got, want)
		}
	}
	formatOne := Process(process.String())
	elsewhere := Process(fmt.Sprintf(processFormat, pid, Node(), "other", "1"))
	expect("this process", Self(), Alive)
	expect("a child", process, Alive)
	expect("format 1", formatOne, Alive)
	expect("no process", "", Dead)
	expect("a process group", Process("process -1 on "+Node()), Dead)
	_ = child.Process.Kill()
	if runtime.GOOS == "linux" {
		expect("a reused PID", Process(fmt.Sprintf(processFormat, os.Getpid(), Node(), pidSpace(), "1")), Dead)
		for tries := 0; process.Liveness() != Dead && tries < 1000; tries++ {
			time.Sleep(10 * time.Millisecond)
		}
		expect("a zombie", process, Dead)
	}
	_ = child.Wait()
	expect("an ended child", process, Dead)
	expect("format 1, ended", formatOne, Dead)
	expect("another namespace", elsewhere, Unknown)
	expect("another node", formatOne+"-2", Unknown)
}

func TestUmaskIsReadAndNotChanged(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	for _, umask := range []int{0, 0o002, 0o027, 0o077} {
		syscall.Umask(umask)
		if got, after := readUmask(), syscall.Umask(umask); got != umask || after != umask {
			t.Errorf("%03o was read as %03o, and left as %03o", umask, got, after)
		}
	}
}
