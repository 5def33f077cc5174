#!/usr/bin/env bash
# Has the real Claude Code change a sample project, against a scripted model. Needs no key and no image registry.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/lab/tools.sh

need_go
need git git git
need npm nodejs npm || { say "the agent is installed by npm; install Node, or micromamba" && exit 1; }
docker_works || need_apptainer || from_distribution docker.io || { say "install Apptainer or Docker, or micromamba" && exit 1; }
make --no-print-directory build
go run ./internal/lab/demo -binary "$PWD/bin/agent-container" -cache "$LAB/demo-cache" "$@"
