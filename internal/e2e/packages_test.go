package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

// makePackages writes a package for npm, pip and conda under each name. Its program prints that name.
const makePackages = `
import base64, hashlib, io, json, os, sys, tarfile, zipfile
url, index = sys.argv[1], {}
def put(path, data):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    open(path, "wb").write(data if isinstance(data, bytes) else json.dumps(data).encode())
def tar(mode, files):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode=mode) as archive:
        for name, text in files.items():
            info = tarfile.TarInfo(name); info.size, info.mode = len(text), 0o755
            archive.addfile(info, io.BytesIO(text.encode()))
    return out.getvalue()
for name in ["one", "two", "three"]:
    program = f"#!/bin/sh\necho {name}\n"
    about = {"name": name, "version": "1.0.0", "bin": {name: "run"}}
    data = tar("w:gz", {"package/package.json": json.dumps(about), "package/run": program})
    about["dist"] = {"tarball": f"{url}/files/{name}.tgz", "integrity": "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()}
    put(f"files/{name}.tgz", data)
    put(f"npm/{name}", {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": about}, "time": {"1.0.0": "2020-01-01T00:00:00Z"}})

    out, info = io.BytesIO(), f"{name}-1.0.dist-info/"
    with zipfile.ZipFile(out, "w") as wheel:
        wheel.writestr(f"{name}.py", f"def main(): print('{name}')")
        wheel.writestr(info + "METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(info + "entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
        wheel.writestr(info + "RECORD", "")
    put(f"simple/{name}/{name}-1.0-py3-none-any.whl", out.getvalue())

    about = {"name": name, "version": "1.0", "build": "0", "build_number": 0, "depends": [], "noarch": "generic", "subdir": "noarch"}
    listed = {"paths_version": 1, "paths": [{"_path": f"bin/{name}", "path_type": "hardlink", "size_in_bytes": len(program), "sha256": hashlib.sha256(program.encode()).hexdigest()}]}
    data = tar("w:bz2", {"info/index.json": json.dumps(about), "info/paths.json": json.dumps(listed), f"bin/{name}": program})
    put(f"conda/noarch/{name}-1.0-0.tar.bz2", data)
    index[f"{name}-1.0-0.tar.bz2"] = dict(about, size=len(data), md5=hashlib.md5(data).hexdigest(), sha256=hashlib.sha256(data).hexdigest())
put("conda/noarch/repodata.json", {"info": {"subdir": "noarch"}, "packages": index})
for subdir in ["linux-64", "linux-aarch64"]:
    put(f"conda/{subdir}/repodata.json", {"packages": {}})
`

// withPackages serves those packages, and points the package managers at them, on the host and inside.
func withPackages(w *lab.World) (url string) {
	w.Mkdir(w.Dir + "/index")
	url = w.Serve(http.FileServer(http.Dir(w.Dir + "/index"))).URL
	w.Host(`cd "$1"; "$2" -c "$3" "$4"`, w.Dir+"/index", lab.File(w.TB, "python-tools/bin/python"), makePackages, url).OK()
	var names []string
	for _, variable := range []string{
		"NPM_CONFIG_REGISTRY=" + url + "/npm/", "PNPM_CONFIG_REGISTRY=" + url + "/npm/", "NPM_CONFIG_AUDIT=false", "NPM_CONFIG_UPDATE_NOTIFIER=false",
		"PIP_INDEX_URL=" + url + "/simple", "PIP_TRUSTED_HOST=127.0.0.2", "PIP_DISABLE_PIP_VERSION_CHECK=1", "UV_DEFAULT_INDEX=" + url + "/simple", "UV_PYTHON_DOWNLOADS=never",
	} {
		name, _, _ := strings.Cut(variable, "=")
		names = append(names, name)
		w.Setenv(variable)
	}
	w.Write(w.Home+"/.config/agent-container/config.toml",
		"allow_hosts = ['"+strings.TrimPrefix(url, "http://")+"']\nenv_vars = ['"+strings.Join(names, "', '")+"']\n")
	return url
}

// showing lists the project, and some directories read-only.
func showing(dirs ...string) (options []string) {
	for _, dir := range dirs {
		options = append(options, "--ro-dir", dir)
	}
	return append(options, "--rw-dir", ".")
}

func TestNodeToolsInstallInTheHomeAndLast(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		withPackages(w)
		w.Setenv("AGENT_CONTAINER_IMAGE=" + lab.Image(t, "base", "node"))
		w.Repo()
		w.Sh(`set -e; npm install -g one >/dev/null; corepack enable
			for name in curl git; do printf '#!/bin/sh\necho mine\n' > ~/.local/bin/$name; chmod +x ~/.local/bin/$name; done`).OK().Omits("warn")
		// The second half is how Codex runs a command.
		const uses = `one; curl; git commit 2>&1 | grep -c read-only; command -v yarn; node -p 1+1`
		w.Sh(uses + `; bash -lc '` + uses + `'`).OK().Prints(strings.Repeat("one\nmine\n1\n/home/agent/.local/share/pnpm/yarn\n2\n", 2))
		w.Host("git status --porcelain --ignored").OK().Prints("")
	})
}

func TestPNPMTakesTurnsWithTheHost(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		withPackages(w)
		// The two versions read their settings from different places.
		dir := lab.File(t, map[string]string{"apptainer": "pnpm-10", "docker": "pnpm-11"}[w.Engine])
		pnpm, options := dir+"/node_modules/.bin/pnpm", showing(dir)
		w.Setenv("AGENT_CONTAINER_IMAGE="+lab.Image(t, "base", "node"), "PATH="+lab.File(t, "layer/opt/node/bin")+":"+w.Getenv("PATH"))
		w.Write("package.json", "{}")
		w.Host(pnpm + " add one").OK()
		store := w.Tree(w.Home + "/.local/share/pnpm")
		w.Sh(pnpm+" add two && "+pnpm+" add -g three", options...).OK()
		if w.Tree(w.Home+"/.local/share/pnpm") != store {
			t.Error("the host's store changed")
		}
		w.Host(pnpm + " add three >&2; for name in one two three; do node_modules/.bin/$name; done; ls -A").OK().
			Prints("one\ntwo\nthree\nnode_modules\npackage.json\npnpm-lock.yaml\n")

		// The sandbox installs first.
		w.Host("rm -r node_modules").OK()
		w.Sh(pnpm+" install >&2 && three", options...).OK().Prints("three\n")
		w.Host(pnpm + " remove one >&2; node_modules/.bin/two").OK().Prints("two\n")
		w.ExpectNo(".pnpm-store")
	})
}

func TestPythonToolsInstallAndSpareTheHostsEnvironment(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		url, tools := withPackages(w), lab.File(t, "python-tools")
		// The host's Python is where uv keeps it, behind a link for its minor version.
		python := w.Home + "/.local/share/uv/python/cpython-3"
		w.Write("pyproject.toml", "[project]\nname = 'p'\nversion = '1'\nrequires-python = '>=3'\ndependencies = ['one']\n")
		w.Host(`mkdir -p "$2.1/bin" "$2.1/lib"; cp "$1/bin/python3.12" "$2.1/bin"; cp -as "$1"/lib/python3.12 "$1"/lib/lib*.so* "$2.1/lib"; ln -s cpython-3.1 "$2"
			"$2/bin/python3.12" -m venv --without-pip .venv; "$1/bin/uv" sync -q`, tools, python).OK()
		before, options := w.Tree(".venv"), showing(tools)
		// They are read-only, as in an image.
		start := "set -e; PATH=$PATH:" + tools + "/bin; "
		w.Sh(start+"pip install -q two; uv tool install -q three; uv add -q two; uv run -q one", options...).OK().Prints("one\n").Omits("hardlink")
		w.Sh("two; three; ln -s "+tools+"/bin/uv ~/.local/bin", options...).OK().Prints("two\nthree\n")
		w.Host("mkdir sub; mv .venv pyproject.toml uv.lock sub").OK()
		w.Sh(start+"cd sub; uv run -q two", options...).OK().Prints("two\n")
		w.Host("mv sub/* sub/.venv .").OK()
		if w.Tree(".venv") != before {
			t.Error("the host's environment changed")
		}
		w.Host(`"$1/bin/uv" run -q two`, tools).OK().Prints("two\n")

		options = append(options, "--inherit-tools")
		w.Setenv("AGENT_CONTAINER_IMAGE=")
		const identity = `.venv/bin/python -c 'import one, sys; print(sys.prefix, sys.base_prefix)'`
		w.Sh(identity, options...).Refused("read "+python+".1, the Python of "+w.Path(".venv"), "trust")
		w.Run(append([]string{"trust"}, options...)...).OK()
		w.Sh(start+identity+"; uv add -q three", options...).OK().Prints(w.Host(identity).OK().Stdout)
		w.Host(".venv/bin/three").OK().Prints("three\n")

		// The active environment is conda's, and so is the client.
		channel := " -qy --override-channels -c " + url + "/conda "
		w.Setenv("CONDA_EXE="+tools+"/bin/conda", "MAMBA_EXE="+tools+"/bin/micromamba", "CONDA_PREFIX="+lab.File(t, "conda-env"), "CONDA_SHLVL=2")
		w.Host("rm -r .venv").OK()
		client := map[string]string{"apptainer": "conda", "docker": "micromamba"}[w.Engine]
		w.Sh(client+" create -n mine"+channel+"one", "--inherit-tools").OK()
		w.Run("exec", "--inherit-tools", "--", "bash", "-lec", client+" activate mine; one").OK().Prints("one\n")
	})
}
