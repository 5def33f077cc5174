package lab

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
)

// Campus is a network namespace with no way out, in which these all lead to itself:
//
//	login.test    203.0.113.1   the host's own address
//	node.test     203.0.113.9   on the host's subnet
//	public.test   192.0.2.7     beyond it
type Campus struct {
	world *World
	// asRoot and asUser each run a command there.
	asRoot, asUser []string
}

// OnCampus moves the product into a campus.
func (w *World) OnCampus() Campus {
	w.TB.Helper()
	Need(w.TB, Have("ip") && w.Host("unshare -Urn true").Code == 0, "iproute2, or a user namespace,")
	etc := w.Dir + "/etc"
	w.Write(etc+"/hosts", "127.0.0.1 localhost\n::1 localhost\n203.0.113.1 login.test\n203.0.113.9 node.test\n192.0.2.7 public.test\n")
	w.Write(etc+"/resolv.conf", "nameserver 127.0.0.1\n")
	holder := w.background(w.Command("unshare", "-Urnm", "sh", "-ec", `
		ip link set lo up; ip address add 203.0.113.1/24 dev lo; ip route add local 192.0.2.0/24 dev lo
		echo "127.0.0.1 $(hostname)" >> "$0/hosts"
		for name in hosts resolv.conf; do mount --bind "$0/$name" "/etc/$name"; done
		touch "$0/ready"; exec sleep 600`, etc))
	Eventually(w.TB, "the campus is up", func() bool { return w.Exists(etc + "/ready") })
	c := Campus{world: w, asRoot: []string{"nsenter", "-t", strconv.Itoa(holder.Process.Pid), "-U", "-n", "-m", "--preserve-credentials", "env", "-C", w.Project}}
	c.asUser = append(slices.Clone(c.asRoot), "unshare", fmt.Sprint("--map-user=", os.Getuid()), fmt.Sprint("--map-group=", os.Getgid()))
	w.Wrapper = slices.Concat(c.asUser, w.Wrapper)
	w.Setenv("HTTP_PROXY=", "HTTPS_PROXY=")
	return c
}

// Host runs a script there, outside the sandbox.
func (c Campus) Host(script string) Result {
	return c.world.Command(slices.Concat(c.asUser, []string{"bash", "-c", script})...).Result()
}

// Serve runs a script there until the test ends. As root, it can use any port.
func (c Campus) Serve(script string, asRoot bool) {
	c.world.background(c.world.Command(slices.Concat(map[bool][]string{true: c.asRoot, false: c.asUser}[asRoot], []string{"bash", "-c", script})...))
}

// background starts a process group that ends with the test.
func (w *World) background(p *Process) *Process {
	p.SysProcAttr, p.Stdout, p.Stderr = &syscall.SysProcAttr{Setpgid: true}, nil, nil
	p.Cancel = func() error { return syscall.Kill(-p.Process.Pid, syscall.SIGKILL) }
	w.Must(p.Start())
	w.TB.Cleanup(func() { _, _ = p.Cancel(), p.Wait() })
	return p
}
