package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/batch"
	"github.com/agent-container/agent-container/internal/lab"
)

func TestBatchRetryGoesOnWithFeedback(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		model := withAgent(w, realAgents[0])
		w.Repo()
		w.Run("batch", "run", tasksFile(w,
			task("t", "RUN: echo line >> out", "agent = 'claude'", "model = 'made-up-model'", `check = 'test $(wc -l < out) = 2 || { echo too $((1 + 1)) short; false; }'`))).Exits(1)
		expectStates(w, "check-failed")
		w.Run("batch", "apply", "t").OK()
		w.Run("batch", "retry").Refused("name the tasks")
		w.Run("batch", "retry", "t", "-p", "one more line, please").OK()
		for _, text := range []string{"made-up-model", "too 2 short", "one more line, please"} {
			if !model.Heard(text) {
				t.Errorf("the model never heard %s", text)
			}
		}
		w.Run("batch", "apply").OK()
		w.Expect("out", "line\nline\n")
	})
}

func TestBatchStopsAtMaxCost(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		var tasks []string
		for i := range 4 {
			tasks = append(tasks, task(fmt.Sprint("t", i), fmt.Sprintf(`seq 3 > f%d; echo '{"kind":"spent","usd":0.6}'`, i)))
		}
		w.Run("batch", "run", "--max-cost", "0", tasksFile(w, tasks...)).Refused("above 0")
		id := strings.TrimSpace(w.Run("batch", "run", "--max-cost", "1", tasksFile(w, tasks...)).Exits(1).Stdout)
		expectStates(w, "done done not-run not-run")
		w.Run("batch", "status").OK().Says("$0.60", "2 done, 2 not-run", "$1.20")
		w.Run("batch", "resume").Refused("--max-cost")
		w.Run("batch", "resume", "--max-cost", "5").OK()
		w.Run("batch", "diff", "--stat", "t3").OK().Says("f3", "3 insertions").Omits("f2")
		w.Run("batch", "list").OK().Says(id, "4 done", "$2.40")
		var status struct{ Totals batch.Totals }
		if w.Run("batch", "status", "--json").OK().JSON(&status); status.Totals.States[batch.Done] != 4 {
			t.Errorf("the totals are %+v", status.Totals)
		}
		w.Cwd = w.Outside
		w.Run("batch", "list").OK().Omits(id)
		w.Run("batch", "list", "--all").OK().Says(id)
	})
}

func TestBatchIsHeldBackWhenTheAPIIsUnreachable(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		gone := w.Serve(nil)
		gone.Close()
		w.Setenv("STANDIN_KEY=made-up-key", "STANDIN_URL="+gone.URL)
		var tasks []string
		for i := range 5 {
			tasks = append(tasks, task(fmt.Sprint(i), `curl -fsS -H "Authorization: Bearer $STANDIN_KEY" "$STANDIN_URL/models"`))
		}
		w.Run("batch", "run", tasksFile(w, tasks...)).Exits(1)
		expectStates(w, "failed failed failed not-run not-run")
		w.Run("batch", "status").OK().Says("could not be reached", "held back")
	})
}

func TestBatchLogsAreFollowed(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		say := func(words string) string { return `echo '{"kind":"say","words":"` + words + `"}'` }
		run := w.Start("batch", "run", tasksFile(w, task("a", say("early")+"; "+pause+"; "+say("late")), task("b", say("next"))))
		awaitPause(w)
		follow := w.Command("sh", "-c", "agent-container batch logs -f > ../followed")
		w.Must(follow.Start())
		lab.Eventually(t, "the first line is shown", func() bool { return strings.Contains(w.Read("../followed"), "early") })
		goOn(w)
		run.Result().OK()
		follow.Result().OK()
		w.Host("grep -Eo 'early|late|next' ../followed").OK().Prints("early\nlate\nnext\n")
	})
}
