package entrypoint

import (
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/console"
)

var scripts = map[string]string{
	"/activate":  "#!/usr/bin/env bash\nset -ef -o pipefail\nsource /opt/activate.sh\nexec \"$@\"\n",
	"/hook":      "export PATH=/env/bin:$PATH\nexec \"$@\"",
	"/login":     "#!/bin/bash --login\nconda activate x\n$@\n",
	"/copies":    "#!/bin/bash\nif [ $# = 0 ]; then cmd=(bash); else cmd=( \"$@\" ); fi\n. /hooks\nexec \"${cmd[@]}\"\n",
	"/runs":      "#!/bin/sh\nexec conda run -n x \"$@\"\n",
	"/plain":     "#!/bin/sh\ncase $1 in -*) set -- node \"$@\";; esac\nexec \"$@\"\n",
	"/app":       "#!/bin/sh\nexport A=1\nexec app \\\n  \"$@\"\n",
	"/app-array": "#!/bin/bash\nexport A=1\ncmd=(app \"$@\")\nexec \"${cmd[@]}\"\n",
	"/app-main":  "#!/bin/bash\n. /lib.sh\n# exec \"$@\"\nmain() { app \"$1\"; }\nmain \"$@\"\n",
	"/python":    "#!/usr/bin/python3\nexport = 1\n\"$@\"\n",
	"/binary":    "\x7fELF",
}

func TestOnlyWrappersThatSetVariablesRun(t *testing.T) {
	// Words are separated by |.
	for entrypoint, want := range map[string]string{
		"/activate":                             "/activate|save|env",
		"/activate|python|app.py":               "/activate|save|env",
		"/sbin/tini|-g|--|/copies":              "/copies|save|env",
		"/bin/bash|/hook":                       "/bin/bash|/hook|save|env",
		"/login":                                "/login|save|env",
		"/runs":                                 "/runs|save|env",
		"conda|run|--no-capture-output|-n|x|ap": "conda|run|--no-capture-output|-n|x|save|env",
		"env|A=it's|app":                        "env|A=it's|save|env",
		"bash|--login|-c":                       "bash|--login|-c|save env",
		`bash|-c|. /a && exec "$@"|--`:          `bash|-c|. /a && exec "$@"|bash|save|env`,
		`sh|-c|. /a; exec "$0" "$@"`:            `sh|-c|. /a; exec "$0" "$@"|save|env`,
		"bash|--rcfile|/etc/profile|-l|-c|$*":   "bash|--rcfile|/etc/profile|-l|-c|$*|bash|save|env",

		"/plain": "", "/app": "", "/app-array": "", "/app-main": "", "/python": "", "/binary": "", "/absent": "", "tini|--": "", "tini|--|/binary": "",
		"bash": "", "bash|-l": "", "sh|-c": "", "sh|-c|. /a; app": "", "bash|/app": "", "conda|install": "", "python|-m|app": "",
	} {
		got := Activation(console.QuoteSh(strings.Split(entrypoint, "|")...), []string{"save", "env"}, func(name string) string { return scripts[name] })
		if strings.Join(got, "|") != want {
			t.Errorf("%s runs %q, want %q", entrypoint, got, want)
		}
	}
}

func TestEntrypointOfConvertedImage(t *testing.T) {
	script := "#!/bin/sh\n" + `OCI_ENTRYPOINT='"bash" "-c" ". /it'"'"'s; exec \"\$@\""'` + "\nOCI_CMD='\"bash\"'\n"
	if got := strings.Join(split(InRunscript(script)), "|"); got != `bash|-c|. /it's; exec "$@"` {
		t.Errorf("got %s", got)
	}
}
