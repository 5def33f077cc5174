package launch

import (
	"strings"
	"testing"
)

func TestLogoutIsMentionedOnlyWhereItEndsARun(t *testing.T) {
	const (
		session = "0::/user.slice/user-1000.slice/session-c42.scope\n"
		service = "0::/user.slice/user-1000.slice/user@1000.service/app.slice/run-r1.scope\n"
		kills   = "b true\nas 0\nas 0\n"
	)
	for _, c := range []struct {
		cgroups, user, logind string
		lingers               bool
		want                  string
	}{
		{session, "ada", kills, false, "systemd-run"},
		{"12:pids:/\n1:name=systemd:/user.slice/user-1000.slice/session-7.scope\n0::/\n", "ada", kills, false, "systemd-run"},
		{session, "ada", kills, true, "systemd-run"}, // lingering does not spare a session
		{session, "ada", "b false\nas 0\nas 0\n", false, ""},
		{session, "ada", "b false\nas 2 \"bob\" \"ada\"\nas 0\n", false, "systemd-run"},
		{session, "ada", "b true\nas 1 \"adam\"\nas 0\n", false, ""},
		{session, "ada", "b true\nas 0\nas 1 \"ada\"\n", false, ""},
		{session, "root", kills, false, ""},
		{session, "ada", "", false, ""},
		{service, "ada", kills, false, "enable-linger"},
		{service, "ada", kills, true, ""},
		{"0::/system.slice/sshd.service\n", "ada", kills, false, ""},
	} {
		if note := logindNote("this run", c.cgroups, c.user, c.lingers, func() string { return c.logind }); !strings.Contains(note, c.want) || c.want == "" && note != "" {
			t.Errorf("%+v gives %q", c, note)
		}
	}
}
