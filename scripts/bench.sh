#!/usr/bin/env bash
# Times agent-container beside each baseline, interleaved, and prints the ratios.
# An argument picks benchmarks by name. docs/performance.md has the method.
set -euo pipefail
cd "$(dirname "$0")/.."
for part in tools images daemons slurm; do . "scripts/lab/$part.sh"; done
enter_lab "$@"
umask 022

need_go
need git git git
need python3 python python3
need_apptainer || say "no Apptainer"
need_docker || say "no Docker"
if [ "${DOCKER_HOST:-}" = "unix://$RUN/docker.sock" ]; then
	# The baseline needs Docker's usual bridge, which gets a network namespace of its own.
	start_docker docker-bridged "unshare -n" && export LAB_BRIDGED_DOCKER=unix://$RUN/docker-bridged.sock
fi
need_layers && need_big_layer || say "no test images"
need_slurm || say "no Slurm"
from_conda numpy python=3.12 numpy pytest || say "no numpy"
have ip || from_distribution iproute2 || say "no iproute2"

build_suite
as_user "$LAB/e2e.test" -test.run '^$' -test.bench "${1:-.}" -test.benchtime 1x -test.timeout 2h
