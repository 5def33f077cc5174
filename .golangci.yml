version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - copyloopvar
    - errname
    - errorlint
    - exhaustive
    - forbidigo
    - gocognit
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - noctx
    - nolintlint
    - predeclared
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    exhaustive:
      default-signifies-exhaustive: true
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^(os\.(Setenv|Unsetenv|Clearenv)|(syscall|unix)\.Umask)$
          msg: the launcher shares these between all its runs, so pass a value instead
        - pattern: ^exec\.(Command|CommandContext|LookPath)$
          msg: PATH may hold what an agent wrote, so use host.Programs
    gocognit:
      min-complexity: 35
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # A deferred Close of something that was only read has nothing to report.
      - linters: [errcheck]
        source: defer .*(Close|Remove)\(
      # The guest has a process of its own, and tests are no launcher.
      - linters: [forbidigo]
        path: internal/(guest|lab)/|internal/host/programs\.go|_test\.go
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/agent-container/agent-container]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
