version: 2
project_name: agent-container

before:
  hooks:
    - bash scripts/packages.sh extras

builds:
  - main: ./cmd/agent-container
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.release={{ .Version }}"]

archives:
  - wrap_in_directory: true
    files:
      - LICENSE
      - README.md
      - CHANGELOG.md
      - .agent-container.toml.example
      - docs/*.md
      - docs/*.svg
      - { src: build/extras/*, dst: extras, strip_parent: true }
      # Only macOS archives match: they carry the Linux build as their guest.
      - { src: "build/guest/{{ .Os }}_{{ .Arch }}/*", strip_parent: true }

nfpms:
  - formats: [deb, rpm]
    description: Run coding agents in Apptainer or Docker, seeing only what you list
    maintainer: agent-container maintainers
    license: MIT
    section: devel
    suggests: [apptainer, git]
    contents:
      - { src: build/extras/agent-container.1.gz, dst: /usr/share/man/man1/agent-container.1.gz }
      - { src: build/extras/agent-container.bash, dst: /usr/share/bash-completion/completions/agent-container }
      - { src: build/extras/agent-container.fish, dst: /usr/share/fish/vendor_completions.d/agent-container.fish }
      - { src: build/extras/agent-container.zsh, dst: /usr/share/zsh/vendor-completions/_agent-container, packager: deb }
      - { src: build/extras/agent-container.zsh, dst: /usr/share/zsh/site-functions/_agent-container, packager: rpm }
      - { src: LICENSE, dst: /usr/share/doc/agent-container/copyright }
      - { src: README.md, dst: /usr/share/doc/agent-container/README.md }
      - { src: CHANGELOG.md, dst: /usr/share/doc/agent-container/CHANGELOG.md }
      - { src: docs/*.md, dst: /usr/share/doc/agent-container/docs/ }
      - { src: docs/*.svg, dst: /usr/share/doc/agent-container/docs/ }

release:
  disable: true
changelog:
  disable: true
