VERSION := $(shell git describe --tags --always --dirty 2>/dev/null)
BUILD := CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.release=$(VERSION)'

.PHONY: build
build:
	$(BUILD) -o bin/agent-container ./cmd/agent-container
