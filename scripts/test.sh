#!/usr/bin/env bash
# Runs the unit tests, then the behaviour suite on every engine that can be had here.
# With arguments, such as -test.run Git, it runs only the suite, and passes them on.
set -euo pipefail
cd "$(dirname "$0")/.."
for part in tools images daemons slurm; do . "scripts/lab/$part.sh"; done
enter_lab "$@"
umask 022

need_go
# Installing leaves a core idle, so compile meanwhile.
[ $# -gt 0 ] || { CGO_ENABLED=0 go build -trimpath -o /dev/null ./cmd/agent-container; CGO_ENABLED=1 go build -race ./...; } >/dev/null 2>&1 9>&- &
need git git git
need npm nodejs npm
need tmux tmux tmux
need_apptainer || say "no Apptainer"
need_docker || say "no Docker"
need_layers || say "no test images; the suite uses --image host"
need_slurm || say "no Slurm"
[ -e /usr/share/lmod/lmod/init/bash ] || from_distribution lmod || say "no Lmod"
have zsh && have fish || from_distribution zsh fish || say "no zsh or fish"
have git-lfs && have datalad || from_distribution git-lfs git-annex datalad || say "no git-lfs or DataLad"
from_conda new-git "git>=2.45" || say "no git that reads reftables"
from_conda python-tools python=3.12 pip uv micromamba conda || say "no Python tools"
for v in 10 11; do [ -e "$LAB/pnpm-$v/node_modules/.bin/pnpm" ] || npm install --silent --prefix "$LAB/pnpm-$v" "pnpm@$v" || say "no pnpm $v"; done
need_clients || say "not every network client and server"
need_workflow_managers || say "no Snakemake or submitit"
from_conda conda-env jq || say "no conda environment"

build_suite
suite=("$LAB/e2e.test" -test.v -test.parallel 4 -test.timeout 30m)
if [ $# -gt 0 ]; then
	if [ -n "${LAB_AS_ROOT:-}" ]; then "${suite[@]}" "$@"; else as_user "${suite[@]}" "$@"; fi
	exit
fi

# The race detector needs a C compiler. CI has one; elsewhere the tests can do without.
race=(-race)
have cc || from_distribution gcc libc6-dev || [ "${CI:-}" = true ] || race=()
# shellcheck disable=SC2046
CGO_ENABLED=${#race[@]} go test "${race[@]}" $(go list ./... | grep -v /e2e$)
status=0
{
	as_user "${suite[@]}" || status=1
	! is_root || "${suite[@]}" -test.run 'Containment|AsRoot' || status=1
	exit $status
} 2>&1 | tee "$LAB/suite.log" | grep -Ev '^(=== | +--- PASS)' || status=1
count() { grep -c -- "--- $1:" "$LAB/suite.log" || true; }
echo "suite: $(count PASS) passed, $(count FAIL) failed, $(count SKIP) skipped"
exit $status
