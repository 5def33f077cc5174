package console

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyLongActivityIsShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var said strings.Builder
		con := Console{Err: &said}
		con.Activity("quick").Close()
		slow := con.Activity("slow")
		time.Sleep(15 * time.Second)
		fmt.Fprint(slow, "first\n1%\r2% \x1b]0;title\n")
		time.Sleep(10 * time.Second)
		slow.Close()
		if want := "agent-container: slow, 10s\nagent-container: slow, 20s: 2% \\x1b]0;title\n"; said.String() != want {
			t.Errorf("got %q", said.String())
		}
	})
}
