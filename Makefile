VERSION := $(shell git describe --tags --always --dirty 2>/dev/null)
BUILD := CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.release=$(VERSION)'
PREFIX ?= $(HOME)/.local

.PHONY: build install demo test lint bench packages picture

build:
	$(BUILD) -o bin/agent-container ./cmd/agent-container
ifneq ($(shell uname -s),Linux)
	GOOS=linux $(BUILD) -o bin/agent-container-guest ./cmd/agent-container
endif

install: build
	mkdir -p "$(PREFIX)/bin"
	install -m 755 bin/agent-container* "$(PREFIX)/bin/"

demo test lint bench packages:
	@bash scripts/$@.sh

picture:
	@bash scripts/demo.sh -picture docs/demo.svg
