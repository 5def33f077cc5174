package guest

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/wire"
)

// adaptPackageManagers does the part of sending installs to the home that depends on the image. A failure shows when the tool is used.
func adaptPackageManagers(workdir string) {
	home := os.Getenv("HOME")
	adaptNode(home)
	spareVenv(home, workdir)
	adaptMamba(home)
}

func isWritable(path string) bool { return unix.Access(path, unix.W_OK) == nil }

func adaptNode(home string) {
	node, err := exec.LookPath("node")
	if err != nil {
		return
	}
	bin := filepath.Dir(node)
	// Before version 11, pnpm reads only the variables that npm warns about.
	const storeLine = "store-dir=${" + wire.PNPMStore + "}\n"
	rc := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config"), "pnpm/rc")
	if old, _ := os.ReadFile(rc); !strings.Contains(string(old), "store-dir") {
		_ = os.MkdirAll(filepath.Dir(rc), 0o755)
		if file, err := os.OpenFile(rc, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600); err == nil {
			_, _ = file.WriteString("\n" + storeLine)
			_ = file.Close()
		}
	}
	if isWritable(bin) {
		return
	}

	// The weakest of npm's files, so that ~/.npmrc still wins. NPM_CONFIG_PREFIX would also stop nvm.
	const npmrc = "/dev/shm/agent-container.npmrc"
	settings, _ := os.ReadFile(cmp.Or(os.Getenv("NPM_CONFIG_GLOBALCONFIG"), strings.TrimSuffix(filepath.Dir(bin), "/usr")+"/etc/npmrc"))
	if os.WriteFile(npmrc, append(settings, "\nprefix=${HOME}/.local\n"...), 0o600) == nil {
		_ = os.Setenv("NPM_CONFIG_GLOBALCONFIG", npmrc)
	}

	// `corepack enable` writes beside the corepack that is first on PATH.
	link, corepack := filepath.Join(home, wire.PNPMHome, "corepack"), filepath.Join(bin, "corepack")
	if old, err := os.Readlink(link); old != corepack && paths.Exists(corepack) {
		if err == nil {
			_ = os.Remove(link)
		}
		_, _ = os.MkdirAll(filepath.Dir(link), 0o755), os.Symlink(corepack, link)
	}
}

// spareVenv gives uv another environment if the Python of the project's is not here. uv would delete that one, and make one that the host cannot run.
func spareVenv(home, workdir string) {
	const variable, mostDirs = "UV_PROJECT_ENVIRONMENT", 100
	venvs := []string{filepath.Join(workdir, ".venv")}
	if _, err := exec.LookPath("uv"); err == nil && !paths.Exists(venvs[0]) { // such as backend/.venv
		entries, _ := os.ReadDir(workdir)
		for _, entry := range entries {
			if entry.IsDir() && len(venvs) < mostDirs {
				venvs = append(venvs, filepath.Join(workdir, entry.Name(), ".venv"))
			}
		}
	}
	if os.Getenv(variable) == "" && slices.ContainsFunc(venvs, lacksPython) {
		_ = os.Setenv(variable, filepath.Join(home, ".venvs", filepath.Base(workdir)+"-"+paths.Digest(workdir)[:8]))
	}
}

func lacksPython(venv string) bool {
	if !paths.Exists(venv + "/pyvenv.cfg") {
		return false
	}
	python, err := filepath.EvalSymlinks(venv + "/bin/python")
	// The image's /usr/bin/python3 may be another version than the host's.
	name := filepath.Base(python)
	return err != nil || strings.HasPrefix(name, "python3.") && !paths.IsDir(filepath.Join(venv, "lib", name))
}

// adaptMamba gives mamba the places for new environments and packages that conda finds by itself, since an installation here is read-only.
func adaptMamba(home string) {
	if cmp.Or(os.Getenv("MAMBA_ROOT_PREFIX"), os.Getenv("MAMBA_EXE"), os.Getenv("CONDA_EXE"), os.Getenv("CONDA_DIR")) == "" || isWritable(os.Getenv("MAMBA_ROOT_PREFIX")) {
		return
	}
	if os.Getenv("CONDA_ENVS_DIRS") == "" { // conda refuses both names at once
		_ = os.Setenv("CONDA_ENVS_PATH", strings.TrimSuffix(home+"/.conda/envs:"+os.Getenv("CONDA_ENVS_PATH"), ":"))
	}
	_ = os.Setenv("CONDA_PKGS_DIRS", cmp.Or(os.Getenv("CONDA_PKGS_DIRS"), home+"/.conda/pkgs"))
}
