package idle

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func init() { settle = 0 }

// looks runs a loop, and sends once for each look.
func looks(t *testing.T, pacer *Pacer) <-chan struct{} {
	looked, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		defer pacer.Close()
		for pacer.Wait(t.Context().Done(), time.Millisecond) {
			select {
			case looked <- struct{}{}:
			case <-t.Context().Done():
			}
		}
	}()
	t.Cleanup(func() { <-ended })
	return looked
}

// fallsAsleep is false of a loop that goes on looking.
func fallsAsleep(looked <-chan struct{}) bool {
	for range 20 {
		select {
		case <-looked:
		case <-time.After(200 * time.Millisecond):
			return true
		}
	}
	return false
}

func expectLook(t *testing.T, looked <-chan struct{}, after string) {
	t.Helper()
	select {
	case <-looked:
	case <-time.After(Longest / 2):
		t.Fatal("no look after", after)
	}
}

func TestQuietLoopsSleepUntilSomethingChanges(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "not/yet")
	var loops []<-chan struct{}
	for range 2 { // they share each watch
		loops = append(loops, looks(t, &Pacer{Dirs: func() []string { return []string{dir} }}))
	}
	for _, step := range []struct {
		name string
		do   func() error
	}{
		{"its directory is made", func() error { return os.MkdirAll(dir, 0o700) }},
		{"a new file", func() error { return os.WriteFile(dir+"/file", nil, 0o600) }},
		{"a write", func() error { return os.WriteFile(dir+"/file", []byte("x"), 0o600) }},
		{"a rename", func() error { return os.Rename(dir+"/file", root+"/file") }},
		{"its directory is removed", func() error { return os.Remove(dir) }},
	} {
		for _, looked := range loops {
			if !fallsAsleep(looked) {
				t.Fatal("it still polls before", step.name)
			}
		}
		if err := step.do(); err != nil {
			t.Fatal(err)
		}
		for _, looked := range loops {
			expectLook(t, looked, step.name)
		}
	}
}

func TestLoopLooksOnWhereEventsDoNotReach(t *testing.T) {
	dir := t.TempDir()
	for name, pacer := range map[string]*Pacer{
		"no directories":     {Dirs: func() []string { return nil }},
		"too many":           {Dirs: func() []string { return make([]string, share()+1) }},
		"a name too long":    {Dirs: func() []string { return []string{dir + "/" + strings.Repeat("x", 5000)} }},
		"another filesystem": {Dirs: func() []string { return []string{"/proc/sys"} }, OnNetwork: 2 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			looked := looks(t, pacer)
			for range 5 {
				expectLook(t, looked, "a while")
			}
		})
	}
}
