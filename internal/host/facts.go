// Package host reads the facts about this machine, once, and runs its programs safely.
// Nothing here changes the process's environment or umask.
package host

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
)

// User is who the launcher runs as.
type User struct {
	Name     string
	UID, GID int
	Groups   []int
}

// Facts are what planning needs to know about this machine.
type Facts struct {
	// Env is as the user has it. To run a program, use Programs.
	Env        map[string]string
	User       User
	Umask      int
	Executable string
	// AccountHome is the home in the passwd file, which need not be $HOME.
	AccountHome string
	// Local is the user's private directory on this node.
	Local string
	// Sockets each give control of the host or the cluster to whoever reaches them.
	Sockets []string
	// Filesystems maps each mount point to its type.
	Filesystems map[string]string
	// Devices is the directory of device files.
	Devices string
}

// Inspect gathers the facts.
func Inspect(dirs config.Dirs, engineSockets []string) Facts {
	host := Facts{Env: map[string]string{}, Filesystems: map[string]string{}, Devices: "/dev"}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		host.Env[name] = value
	}
	host.Umask = readUmask()
	host.Executable, _ = os.Executable()

	host.User = User{UID: os.Getuid(), GID: os.Getgid()}
	groups, _ := os.Getgroups()
	host.User.Groups = slices.DeleteFunc(groups, func(group int) bool { return group == host.User.GID })
	// A static binary cannot see LDAP users, so the variables stand in.
	name := cmp.Or(host.Env["USER"], host.Env["LOGNAME"])
	if account, err := user.LookupId(strconv.Itoa(host.User.UID)); err == nil {
		name, host.AccountHome = account.Username, account.HomeDir
	}
	if name == "" || strings.ContainsAny(name, ":,\n") {
		name = "agent"
	}
	host.User.Name = name

	host.Local = filepath.Join(paths.Real(os.TempDir()), "agent-container-"+strconv.Itoa(host.User.UID))
	if runtime.GOOS != "linux" || !filepath.IsAbs(os.TempDir()) {
		host.Local = filepath.Join(dirs.Cache, "local")
	}
	host.Sockets = slices.Concat(engineSockets, schedulerSecrets(host.Env))
	if dir := host.Env["XDG_RUNTIME_DIR"]; dir != "" {
		host.Sockets = append(host.Sockets, filepath.Join(dir, "bus"), filepath.Join(dir, "systemd", "private"))
	}
	mounts, _ := mountinfo.GetMounts(nil)
	for _, mount := range mounts {
		host.Filesystems[mount.Mountpoint] = mount.FSType
	}
	return host
}

// With returns the facts as if the variables had been exported.
func (f Facts) With(variables map[string]string) Facts {
	f.Env = merged(f.Env, variables)
	return f
}

// CheckLocal refuses a Local that another user made first in a shared /tmp. It creates a missing one if asked to.
func (f Facts) CheckLocal(create bool) error {
	info, err := os.Lstat(f.Local)
	if errors.Is(err, fs.ErrNotExist) {
		if !create {
			return nil
		}
		if err = os.MkdirAll(f.Local, 0o700); err == nil {
			info, err = os.Lstat(f.Local)
		}
	}
	if err == nil && (!info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != f.User.UID || info.Mode().Perm()&0o077 != 0) {
		err = fmt.Errorf("%s is not a private directory of yours", f.Local)
	}
	if err != nil {
		return fmt.Errorf("%w; point TMPDIR at another directory", err)
	}
	return nil
}

// readUmask avoids the umask call, which reads by setting, and so races with every other goroutine.
func readUmask() int {
	status, _ := os.ReadFile("/proc/self/status")
	_, digits, found := strings.Cut(string(status), "\nUmask:")
	if !found { // macOS, and Linux before 4.7
		answer, _ := Programs{}.Command(context.Background(), "/bin/sh", "-c", "umask").Output()
		digits = string(answer)
	}
	umask := 0o077
	_, _ = fmt.Sscanf(digits, "%o", &umask)
	return umask
}

// schedulerSecrets lists what would let the agent submit a job, which would run unconfined.
func schedulerSecrets(env map[string]string) []string {
	secrets, _ := filepath.Glob("/run/slurm*/sack.socket") // Slurm's own replacement for munge
	secrets = append(secrets, "/run/munge/munge.socket.2")
	if socket := env["SLURM_SACK_SOCKET"]; filepath.IsAbs(socket) {
		secrets = append(secrets, socket)
	}
	if os.Getuid() == 0 {
		secrets = append(secrets, "/etc/munge/munge.key", "/etc/slurm/slurm.key")
	}
	conf, _ := os.ReadFile(cmp.Or(env["SLURM_CONF"], "/etc/slurm/slurm.conf"))
	for line := range strings.Lines(string(conf)) {
		if key, options, _ := strings.Cut(strings.TrimSpace(line), "="); strings.EqualFold(key, "AuthInfo") {
			for option := range strings.SplitSeq(options, ",") {
				if socket := strings.TrimPrefix(option, "socket="); filepath.IsAbs(socket) {
					secrets = append(secrets, socket)
				}
			}
		}
	}
	return secrets
}

// Filesystem returns the type of the filesystem that holds a real path.
func (f Facts) Filesystem(path string) string {
	for f.Filesystems[path] == "" && path != "/" {
		path = filepath.Dir(path)
	}
	return f.Filesystems[path]
}

// OnNetwork reports whether a real path is on a file server, where SQLite's locking, for one, is unsafe.
func (f Facts) OnNetwork(path string) bool {
	kind := strings.TrimPrefix(f.Filesystem(path), "fuse.")
	return slices.Contains([]string{
		"nfs", "nfs4", "lustre", "gpfs", "beegfs", "panfs", "ceph", "ceph-fuse", "glusterfs", "wekafs",
		"cifs", "smb3", "smbfs", "afs", "9p", "sshfs", "dvs", "daos", "pvfs2",
	}, kind)
}

// CABundle is the file of certificates that the host trusts, or "".
func (f Facts) CABundle() string {
	if named := firstFile(f.Env["SSL_CERT_FILE"], f.Env["CURL_CA_BUNDLE"], f.Env["REQUESTS_CA_BUNDLE"]); named != "" {
		return named
	}
	return SystemCABundle()
}

// SystemCABundle is the distribution's file of certificates, or "".
func SystemCABundle() string {
	return firstFile("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem")
}

func firstFile(candidates ...string) string {
	for _, path := range candidates {
		if paths.IsFile(path) {
			return path
		}
	}
	return ""
}

// RootCAs is what the launcher's own connections trust. It is nil where Go finds the bundle by itself.
func (f Facts) RootCAs() *x509.CertPool {
	bundle := f.CABundle()
	if bundle == "" || bundle != f.Env["CURL_CA_BUNDLE"] && bundle != f.Env["REQUESTS_CA_BUNDLE"] {
		return nil
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	certificates, _ := os.ReadFile(bundle)
	pool.AppendCertsFromPEM(certificates)
	return pool
}
