package e2e

import (
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

type finding struct{ Name, Status, Detail, Fix string }

func diagnose(w *lab.World, exit int, flags ...string) map[string]finding {
	w.TB.Helper()
	var report struct{ Checks []finding }
	w.Run(append([]string{"doctor", "--json"}, flags...)...).Exits(exit).JSON(&report)
	byName := map[string]finding{}
	for _, check := range report.Checks {
		byName[check.Name] = check
	}
	return byName
}

func expectFinding(w *lab.World, report map[string]finding, name, status, text string) {
	w.TB.Helper()
	if got := report[name]; got.Status != status || !strings.Contains(got.Detail+got.Fix, text) {
		w.TB.Errorf("want %s to be %s with %q, got %+v", name, status, text, got)
	}
}

func TestDoctor(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Sh("true").OK()
		w.Setenv("STANDIN_URL=" + w.Serve(saying("")).URL)
		report := diagnose(w, 0)
		for name, text := range map[string]string{w.Engine: "runs use it", "sandbox": "network of its own", "image": "runs", "network": "answers directly", "cache space": "free on"} {
			expectFinding(w, report, name, "ok", text)
		}
		expectFinding(w, report, "login", "warn", "agent-container login standin")

		w.Setenv("STANDIN_URL=https://example.com", "HTTPS_PROXY="+strings.Replace(siteProxy(w, ""), "me:", "wrong:", 1))
		report = diagnose(w, 1, "--data-dir", "/dev/null/data", "--image", "127.0.0.1:9/absent")
		expectFinding(w, report, "network", "fail", "407")
		expectFinding(w, report, "data space", "fail", "--data-dir")
		expectFinding(w, report, "image", "skip", "agent-container prepare")

		w.Setenv("PATH=/nonexistent", "DOCKER_HOST=unix:///nonexistent")
		expectFinding(w, diagnose(w, 1), w.Engine, "fail", map[string]string{"apptainer": "module load apptainer", "docker": "start Docker"}[w.Engine])
	})
}
