package runs

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/spec"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T, store Store, state State) *Run {
	t.Helper()
	state.Status = Running
	r, err := store.Create(spec.Spec{}, state)
	must(t, err)
	return r
}

func TestRunOnAnotherNodeLivesByItsHeartbeat(t *testing.T) {
	store := In(t.TempDir())
	r := create(t, store, State{})
	must(t, os.Remove(r.markerPath()))
	must(t, os.Symlink("process 2000000000 on another-node", r.markerPath()))
	if !r.IsLive() || len(store.Unattended()) > 0 {
		t.Error("a run with a fresh heartbeat is not live")
	}
	silent := unix.NsecToTimeval(time.Now().Add(-2 * silenceLimit).UnixNano())
	must(t, unix.Lutimes(r.markerPath(), []unix.Timeval{silent, silent}))
	if r.Current().Status != Killed || len(store.Unattended()) != 1 {
		t.Errorf("a silent run is %s", r.Current().Status)
	}
}

func TestPruningSparesWhatIsNeeded(t *testing.T) {
	store := In(t.TempDir())
	live, unseen := create(t, store, State{}), create(t, store, State{})
	must(t, unseen.End(Killed, []string{"look at this"}))
	var ended []*Run
	for range keptRuns + 5 {
		r := create(t, store, State{})
		must(t, r.End(Exited, nil))
		r.Close()
		ended = append(ended, r)
	}
	latest := ended[len(ended)-1]
	store.Prune(latest)
	kept, _ := store.List()
	if len(kept) != keptRuns+2 || kept[keptRuns-1].ID != ended[5].ID || kept[keptRuns].ID != unseen.ID || kept[keptRuns+1].ID != live.ID {
		t.Fatalf("%d runs are left", len(kept))
	}
	latest.Bytes = 2 * keptBytes
	must(t, latest.Save())
	store.Prune(latest)
	if kept, _ = store.List(); len(kept) != 3 || kept[0].ID != latest.ID {
		t.Errorf("%d runs are left beside a large one", len(kept))
	}
}

func TestFindPrefersTheProject(t *testing.T) {
	all := []*Run{
		{State: State{ID: "ab00000000", Workspace: "/other", Status: Exited}},
		{State: State{ID: "ab11111111", Workspace: "/mine", Status: Exited}},
		{State: State{ID: "cd11111111", Workspace: "/mine", Status: Exited, Name: "docs"}},
		{State: State{ID: "cd22222222", Workspace: "/far", Cwd: "/mine/sub", Status: Exited}},
	}
	for word, want := range map[string]string{"": "ab11111111", "ab": "ab11111111", "AB0": "ab00000000", "docs": "cd11111111", "cd": "several runs", "ef": "no run"} {
		found, err := Find(all, Project{"/mine/sub"}, word)
		if err != nil && !strings.Contains(err.Error(), want) || err == nil && found.ID != want {
			t.Errorf("%q gives %v, %v", word, found, err)
		}
	}
}

func TestWorkspaceThatIsNotUTF8IsKept(t *testing.T) {
	const workspace jsonfile.Path = "/home/me/th\xe8se"
	opened, err := Open(create(t, In(t.TempDir()), State{Workspace: workspace}).Dir)
	if err != nil || opened.Workspace != workspace {
		t.Errorf("got %+v, %v", opened, err)
	}
}

func TestSecretsAreMaskedHoweverOutputIsSplit(t *testing.T) {
	r := create(t, In(t.TempDir()), State{})
	secrets := map[string]string{"A": "sk-sk-secret", "B": "hunter2\nhunter3"}
	rapid.Check(t, func(t *rapid.T) {
		_ = os.Remove(r.OutputPath())
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{secrets["A"], secrets["B"], "sk-", "hunter2\n", "text"})).Draw(t, "text"), "")
		output := r.OpenOutput(secrets)
		for rest := text; rest != ""; {
			size := rapid.IntRange(1, len(rest)).Draw(t, "size")
			fmt.Fprint(output, rest[:size])
			rest = rest[size:]
		}
		err := output.Close()
		want := strings.NewReplacer(secrets["A"], "[$A]", secrets["B"], "[$B]").Replace(text)
		if stored, _ := os.ReadFile(r.OutputPath()); err != nil || string(stored) != want {
			t.Fatalf("%q is stored as %q (%v)", text, stored, err)
		}
	})
}

func TestOutputPastItsLimitKeepsBothEnds(t *testing.T) {
	const limit = 1000
	for _, size := range []int{limit, limit + 1, limit + keptEnd, 5 * keptEnd} {
		r := &Run{Dir: t.TempDir()}
		output, text := r.openOutput(nil, limit), "start"+strings.Repeat(".", size-8)+"end"
		for chunk := range slices.Chunk([]byte(text), 333) {
			_, _ = output.Write(chunk)
		}
		err := output.Close()
		stored, _ := os.ReadFile(r.OutputPath())
		first, rest, _ := strings.Cut(string(stored), "\n")
		notice, last, _ := strings.Cut(rest, "\n")
		if first != text[:limit] || last != text[max(limit, size-keptEnd):] || (notice != "") != (size > limit) || (err != nil) != (size > limit+keptEnd) {
			t.Errorf("of %d bytes, it keeps %d and %d around %q, with %v", size, len(first), len(last), notice, err)
		}
	}
}
