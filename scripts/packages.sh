#!/usr/bin/env bash
# Builds the archives, debs and rpms into dist/. GoReleaser calls back with "extras" for what they carry.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "${1:-}" = extras ]; then
	export CGO_ENABLED=0
	rm -rf build && mkdir -p build/extras
	go build -trimpath -o build/generator ./cmd/agent-container
	for shell in bash zsh fish; do build/generator completion $shell >build/extras/agent-container.$shell; done
	build/generator manual | gzip -9n >build/extras/agent-container.1.gz
	for arch in amd64 arm64; do
		GOOS=linux GOARCH=$arch go build -trimpath -ldflags '-s -w' -o build/guest/darwin_$arch/agent-container-guest ./cmd/agent-container
	done
	exit
fi

. scripts/lab/tools.sh
need_go
version=2.11.2
PATH=$PATH:$LAB/goreleaser/bin
have goreleaser || from_conda goreleaser goreleaser=$version || GOBIN=$LAB/goreleaser/bin go install github.com/goreleaser/goreleaser/v2@v$version
if git describe --exact-match --tags >/dev/null 2>&1; then goreleaser release --clean; else goreleaser release --clean --snapshot; fi
