# shellcheck shell=bash
# As root: an unprivileged user, and private daemons that end with the script.

LAB_USER=agent-container-test
RUN=$LAB/run
started=()

# enter_lab "$@" runs the calling script again in its own mount namespace, where
# /dev/fuse can get its usual mode on a machine with no udev.
enter_lab() {
	is_root || return 0
	if [ -z "${LAB_ENTERED:-}" ] && unshare -m true 2>/dev/null && [ "$(stat -c %a /dev/fuse 2>/dev/null)" != 666 ]; then
		LAB_ENTERED=1 exec unshare -m bash "$0" "$@"
	fi
	exec 9>"$LAB/lock"
	flock -n 9 || { say "waiting for the other lab in $LAB" && flock 9; }
	have useradd || from_distribution passwd
	id $LAB_USER >/dev/null 2>&1 || useradd --system --user-group --home-dir /nonexistent $LAB_USER
	rm -rf "$RUN" && mkdir -p "$RUN/dev"
	if [ -n "${LAB_ENTERED:-}" ]; then
		mount -t tmpfs fuse "$RUN/dev" && mknod -m 666 "$RUN/dev/fuse" c 10 229 && mount --bind "$RUN/dev/fuse" /dev/fuse
	fi
	trap stop_daemons EXIT
}

stop_daemons() {
	local i
	for ((i = ${#started[@]} - 1; i >= 0; i--)); do
		kill "${started[i]}" 2>/dev/null && wait "${started[i]}" || true
	done
	local pause=$RUN/rootless-podman/libpod/tmp/pause.pid # it holds Podman's user namespace
	[ ! -e "$pause" ] || kill "$(cat "$pause")" || true
}

# start NAME COMMAND...
start() {
	local name=$1 && shift
	"$@" >"$RUN/$name.log" 2>&1 </dev/null 9>&- &
	started+=($!)
}

await() {
	for _ in $(seq 150); do "$@" >/dev/null 2>&1 && return; sleep 0.2; done
	say "not ready: $* (logs are in $RUN)" && return 1
}

# as_user COMMAND...: with the group of Docker's socket, and without root's own directories on PATH.
as_user() {
	is_root || { "$@"; return; }
	local groups socket=${DOCKER_HOST:-unix:///var/run/docker.sock}
	groups=$(id -g $LAB_USER)
	[ ! -S "${socket#unix://}" ] || groups+=,$(stat -c %g "${socket#unix://}")
	setpriv --reuid $LAB_USER --regid $LAB_USER --groups "$groups" env -C / HOME=/nonexistent USER=$LAB_USER LOGNAME=$LAB_USER \
		PATH="$(tr : '\n' <<<"$PATH" | grep -v "^$HOME/" | paste -sd:)" "$@" 9>&-
}

# Starting a daemon with --bridge=none would delete the docker0 of another, even a stopped one.
docker_is_present() { [ -S /var/run/docker.sock ] || [ -e /sys/class/net/docker0 ] || grep -qsx dockerd /proc/[0-9]*/comm; }

need_docker() {
	# Debian 13 packages the command apart from the daemon.
	need docker docker-cli docker-cli || true
	case ${LAB_DOCKER:-} in
	podman) start_podman podman; return ;;
	rootless-podman) rootless_home rootless-podman && start_podman rootless-podman "${as_owner[@]}"; return ;;
	rootless) rootless_home rootless && start_rootless_docker; return ;;
	esac
	docker_works && return
	is_root && ! docker_is_present || return 1
	have dockerd || from_distribution docker.io iproute2 iptables || return
	docker_is_present && { await docker_works; return; } # the package started it
	local name=docker options=(--bridge=none --iptables=false --ip-forward=false --ip-masq=false)
	if [ "${LAB_DOCKER:-}" = containerd ]; then
		echo '{"features": {"containerd-snapshotter": true}}' >"$RUN/daemon.json"
		name=docker-c8d options+=(--config-file "$RUN/daemon.json")
	fi
	start_docker $name env "${options[@]}"
	export DOCKER_HOST=unix://$RUN/$name.sock
}

# start_docker NAME WRAPPER OPTION...
start_docker() {
	local name=$1 wrapper=$2 && shift 2
	# shellcheck disable=SC2086
	start "$name" $wrapper dockerd --data-root "$LAB/$name" --exec-root "$RUN/$name" --pidfile "$RUN/$name.pid" -G $LAB_USER -H "unix://$RUN/$name.sock" "$@"
	await timeout 5 docker -H "unix://$RUN/$name.sock" version
}

# rootless_home NAME readies the lab's user to own a daemon, and sets as_owner to the command that becomes them.
rootless_home() {
	have newuidmap || from_distribution uidmap
	grep -q "^$LAB_USER:" /etc/subuid || usermod --add-subuids 900000-965535 --add-subgids 900000-965535 $LAB_USER
	install -d -o $LAB_USER -g $LAB_USER "$RUN/$1" "$LAB/$1"
	as_owner=(setpriv --reuid $LAB_USER --regid $LAB_USER --init-groups env -C / XDG_RUNTIME_DIR="$RUN/$1" HOME="$LAB/$1")
}

# start_podman NAME [WRAPPER...]
start_podman() {
	local name=$1 socket=$RUN/$1/podman.sock && shift
	have podman || from_distribution podman runc
	mkdir -p "$RUN/$name"
	printf '[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n' >"$RUN/registries.conf"
	# Podman's default limits can be above what this machine allows.
	printf '[containers]\ndefault_ulimits = ["nofile=%s:%s", "nproc=4096:4096"]\n' "$(ulimit -Hn)" "$(ulimit -Hn)" >"$RUN/containers.conf"
	start "$name" "$@" env CONTAINERS_CONF="$RUN/containers.conf" CONTAINERS_REGISTRIES_CONF="$RUN/registries.conf" \
		podman --root "$LAB/$name/storage" --runroot "$RUN/$name/run" --runtime runc --cgroup-manager cgroupfs --events-backend file \
		system service --time 0 "unix://$socket"
	export DOCKER_HOST=unix://$socket
	await docker_works && chgrp $LAB_USER "$socket" && chmod 660 "$socket"
}

# It shares the host's network, so that it can reach the loopback registry, and has no bridge.
start_rootless_docker() {
	{ have rootlesskit && have dockerd; } || from_distribution docker.io rootlesskit
	export DOCKER_HOST=unix://$RUN/rootless/docker.sock
	start rootless "${as_owner[@]}" rootlesskit --copy-up=/etc --copy-up=/run --propagation=rslave \
		sh -c 'rm -rf /run/docker /run/containerd; exec dockerd --rootless --bridge=none --iptables=false --ip-forward=false --ip-masq=false -G 0'
	await docker_works
}

# build_suite leaves the binary and the suite where the unprivileged user can run them.
build_suite() {
	make --no-print-directory build
	go test -c -o "$LAB/e2e.test" ./internal/e2e
	install -m 755 bin/agent-container "$LAB/agent-container"
	chmod 755 "$LAB/e2e.test"
	export LAB LAB_BINARY=$LAB/agent-container
}
