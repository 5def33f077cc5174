#!/usr/bin/env bash
# Lints and vets all code, tests too, for Linux; and vets it for macOS.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/lab/tools.sh

need_go
version=2.12.2
linter=$LAB/golangci-lint-$version/bin
from_conda "golangci-lint-$version" "golangci-lint=$version" || [ -x "$linter/golangci-lint" ] ||
	GOBIN=$linter go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version"
# Cached findings name the checkout they came from, and exclusions fail once that one is gone.
GOLANGCI_LINT_CACHE=$LAB/lint-cache/$(pwd -P | cksum | cut -d' ' -f1) "$linter/golangci-lint" run ./...
go vet ./...
GOOS=darwin GOARCH=arm64 go vet ./cmd/...
