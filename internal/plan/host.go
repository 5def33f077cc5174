package plan

import (
	"cmp"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
)

// Host is the facts about this machine that planning depends on.
type Host struct {
	Env        map[string]string
	User       backend.User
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

// InspectHost gathers the facts.
func InspectHost(dirs config.Dirs, engineSockets []string) Host {
	host := Host{Env: map[string]string{}, Filesystems: map[string]string{}, Devices: "/dev"}
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		host.Env[name] = value
	}
	host.Umask = syscall.Umask(0o077)
	syscall.Umask(host.Umask)
	host.Executable, _ = os.Executable()

	host.User = backend.User{UID: os.Getuid(), GID: os.Getgid()}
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
func (h Host) Filesystem(path string) string {
	for h.Filesystems[path] == "" && path != "/" {
		path = filepath.Dir(path)
	}
	return h.Filesystems[path]
}

// OnNetwork reports whether a real path is on a filesystem where SQLite's locking is unsafe.
func (h Host) OnNetwork(path string) bool {
	kind := strings.TrimPrefix(h.Filesystem(path), "fuse.")
	return slices.Contains([]string{
		"nfs", "nfs4", "lustre", "gpfs", "beegfs", "panfs", "ceph", "ceph-fuse", "glusterfs", "wekafs",
		"cifs", "smb3", "smbfs", "afs", "9p", "sshfs", "dvs", "daos", "pvfs2",
	}, kind)
}

// CABundle is the file of certificates that the host trusts, or "".
func (h Host) CABundle() string {
	for _, path := range []string{
		h.Env["SSL_CERT_FILE"], h.Env["CURL_CA_BUNDLE"], h.Env["REQUESTS_CA_BUNDLE"],
		"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
	} {
		if isFile(path) {
			return path
		}
	}
	return ""
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && filepath.IsAbs(path)
}
