# shellcheck shell=bash
# Gets the programs that the demo, the tests and the benchmarks need. Whatever is
# already on PATH is used; the rest goes into $LAB, or comes from the distribution.

LAB=${LAB:-/var/tmp/agent-container-lab-$(id -u)}
mkdir -p "$LAB"
[ -O "$LAB" ] || { echo "$LAB is not yours; set LAB to another directory" >&2 && exit 1; }
chmod 755 "$LAB"

say() { echo "lab: $*" >&2; }
have() { command -v "$1" >/dev/null; }
is_root() { [ "$(id -u)" = 0 ]; }

# from_conda NAME PACKAGE...: a private environment in $LAB/NAME.
from_conda() {
	local prefix=$LAB/$1 conda && shift
	[ -e "$prefix/.ready" ] && return
	for conda in micromamba mamba conda; do
		have $conda || continue
		say "installing $* with $conda"
		rm -rf "$prefix"
		(umask 022 && $conda create -y -q -p "$prefix" --override-channels -c conda-forge "$@" >/dev/null) && touch "$prefix/.ready" && return
	done
	return 1
}

# from_distribution PACKAGE...: as root, or through a sudo that needs no password.
from_distribution() {
	local sudo=()
	is_root || { have sudo && sudo -n true 2>/dev/null && sudo=(sudo); } || return 1
	say "installing $*"
	if have apt-get; then
		[ -n "${apt_updated:-}" ] || "${sudo[@]}" apt-get update -qq
		apt_updated=1
		# The lab starts its own servers, so the packages must not.
		"${sudo[@]}" env RUNLEVEL=1 SYSTEMD_OFFLINE=1 DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
	elif have dnf; then
		"${sudo[@]}" dnf install -y -q "$@"
	else
		return 1
	fi
}

# need PROGRAM CONDA_PACKAGE DISTRIBUTION_PACKAGE
need() {
	have "$1" && return
	if from_conda "$2" "$2"; then PATH=$PATH:$LAB/$2/bin; else from_distribution "$3"; fi
}

need_go() { need go go-nocgo golang || { say "install Go, or micromamba" && exit 1; }; }

need_apptainer() {
	[ -z "${LAB_APPTAINER:-}" ] && { have apptainer || have singularity; } && return
	local version=${LAB_APPTAINER:-1.4.5}
	# fuse-overlayfs 1.16 brings libfuse 3.18, under which squashfuse hangs.
	if from_conda "apptainer-$version" "apptainer=$version" fuse-overlayfs=1.15; then
		PATH=$LAB/apptainer-$version/bin:$PATH
	else
		from_distribution apptainer || from_distribution singularity-container
	fi
}

# need_clients: real servers and their clients, which the tests start themselves.
need_clients() {
	local program
	for program in /usr/sbin/sshd psql redis-server mvn javac chromium musl-gcc wget ip ps; do have $program || break; done
	have "$program" && /usr/bin/python3 -c 'import aiohttp' 2>/dev/null && compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null && return
	from_distribution openssh-server postgresql redis-server maven default-jdk-headless chromium musl-tools wget iproute2 procps python3-aiohttp
}

docker_works() { have docker && timeout 20 docker version >/dev/null 2>&1; }
