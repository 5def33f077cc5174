package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/batch"
	"github.com/agent-container/agent-container/internal/lab"
)

// task renders a [[task]] table; JSON strings are TOML strings.
func task(name, prompt string, more ...string) string {
	quoted, _ := json.Marshal([]string{name, prompt})
	var parts []json.RawMessage
	_ = json.Unmarshal(quoted, &parts)
	return fmt.Sprintf("[[task]]\nname = %s\nprompt = %s\n%s\n", parts[0], parts[1], strings.Join(more, "\n"))
}

func tasksFile(w *lab.World, tasks ...string) string {
	w.Write(w.Outside+"/tasks.toml", strings.Join(tasks, ""))
	return w.Outside + "/tasks.toml"
}

func results(w *lab.World) []batch.Result {
	var status struct{ Tasks []batch.Result }
	w.Run("batch", "status", "--json").OK().JSON(&status)
	return status.Tasks
}

func states(w *lab.World) string {
	var all []string
	for _, result := range results(w) {
		all = append(all, string(result.State))
	}
	return strings.Join(all, " ")
}

func expectStates(w *lab.World, want string) {
	w.TB.Helper()
	if got := states(w); got != want {
		w.TB.Fatalf("the states are %q, want %q\n%s", got, want, w.Run("batch", "logs"))
	}
}

// twentyRealTasks runs Claude Code and Codex on ten tasks each, and applies the patches.
func twentyRealTasks(t *testing.T, w *lab.World, flags ...string) []batch.Result {
	w.Run("prepare", "codex").OK()
	model := withAgent(w, realAgents[0])
	w.Repo()
	w.Write("uncommitted", "local\n")
	var tasks []string
	for i := range 20 {
		tasks = append(tasks, task(fmt.Sprint("t", i), fmt.Sprintf("RUN: (cat uncommitted; echo %d) > out%[1]d", i),
			"agent = '"+realAgents[i%2].name+"'", fmt.Sprintf("check = 'touch built; ls out* | grep -cx out%d && test $(ls out* | wc -l) = 1'", i)))
	}
	before := w.Tree(".")
	w.Run(append([]string{"batch", "run", tasksFile(w, tasks...)}, flags...)...)
	lab.Eventually(t, "the batch ends", func() bool { return !batch.Live(results(w)) })
	expectStates(w, strings.TrimSpace(strings.Repeat("done ", 20)))
	if w.Tree(".") != before {
		t.Error("the workspace changed before apply")
	}
	w.Run("batch", "diff", "t7").OK().Says("+++ b/out7\n@@ -0,0 +1,2 @@\n+local\n+7\n").Omits("out8", "built")
	w.Run("batch", "logs", "t7").OK().Says("> shell", "tokens in")
	w.Run("batch", "apply").OK()
	for i := range 20 {
		w.Expect(fmt.Sprint("out", i), fmt.Sprintf("local\n%d\n", i))
	}
	w.Host("git status --short | grep -v out; grep -rl '" + model.Key + "' ~/.local/share/agent-container || true").OK().Prints("?? uncommitted\n")
	return results(w)
}

func TestBatchOfRealAgentsOnDocker(t *testing.T) {
	if done := twentyRealTasks(t, on(t, "docker"), "--jobs", "2"); done[0].InputTokens == 0 || *done[0].CheckCode != 0 {
		t.Errorf("the result is %+v", done[0])
	}
}

func TestBatchPatchIsExact(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		w.Write(".gitattributes", "* text=auto\n")
		w.Write(".gitignore", "*.log\n")
		w.Write("dos", "a\r\nb\r\n")
		w.Write(".env", "secret")
		w.Write("gone", "x")
		w.Repo()
		w.Host("echo 1 > kept.log; git add -f kept.log; git init -q nested; echo 1 > nested/f; cp -a . ../expected").OK()
		edit := `printf 'c\r\n' >> dos; echo 2 | tee -a kept.log nested/f > "odd \"name\""; rm gone; chmod +x tracked; ln -s tracked link; printf '\0\1' > binary`
		w.Host("cd ../expected; " + edit).OK()
		w.Run("batch", "run", "--hide", ".env", "--rw-dir", ".", "--rw-dir", w.Outside,
			tasksFile(w, task("edit", edit+"; echo x > new.log; git log --oneline && ! test -s .env && ! touch "+w.Outside+"/x"))).OK()
		w.Run("batch", "apply").OK()
		if w.Tree(".") != w.Tree("../expected") {
			t.Errorf("got:\n%s", w.Host("diff -r . ../expected"))
		}
		w.Run("batch", "apply").Refused("no patch left")
	})
}

func TestBatchApplyIsAllOrNothing(t *testing.T) {
	w := on(t, "apptainer")
	w.StandIn()
	w.Run("batch", "run", "-j", "2", tasksFile(w,
		task("fine", "echo 1 > fine"), task("first", "echo 1 > same"), task("second", "echo 2 > same"), task("hook", "echo x > .envrc"),
		task("both", "standin --version > version", "agent = ['standin', 'standin@3.0.0']"))).OK()
	w.Host("mv $PWD ../moved; agent-container batch apply $(ls ~/.local/share/agent-container/batches) || mv ../moved $1", w.Project).OK().Says("is gone", "| git apply")
	w.Run("batch", "apply").Refused("answer the same task")
	w.Run("batch", "apply", "fine", "first", "second").Refused(`"second" does not fit`, "nothing was changed")
	w.Run("batch", "apply", "fine", "hook").Refused("run on the host unasked:\n  .envrc", "--yes")
	w.Host("ls -A").OK().Prints("")
	w.Run("batch", "apply", "--yes", "fine", "hook", "both.standin@3.0.0").OK()
	w.Expect("version", "standin 3.0.0\n")
	w.Run("clean", "--cache-dir", w.Outside, "--cache").OK()
	w.Run("batch", "status").OK().Says("applied")
	w.Run("clean", "--cache-dir", w.Outside, "--batches").OK()
	w.Run("batch", "status").Refused("no batch")
}

// outcomes are tasks that end in each way, and that all succeed once the agent's home holds "fixed".
func outcomes(w *lab.World) string {
	unlessFixed := func(name, script string) string { return "echo " + name + " >> ~/runs; test -e ~/fixed || " + script }
	return tasksFile(w,
		task("$(touch x)\n#SBATCH --bad", "echo good >> ~/runs; echo '#SBATCH \"`id`' > f"),
		task("check", "echo check >> ~/runs", "check = 'exit 3'"),
		task("slow", unlessFixed("slow", "{ touch partial; sleep 600; }"), "timeout = '5s'"),
		task("fails", unlessFixed("fails", "exit 4")),
		task("killed", unlessFixed("killed", "sh -c 'touch ~/stuck; sleep 600' "+w.Outside)))
}

func resumeRunsOnlyUnfinished(t *testing.T, w *lab.World) {
	expectStates(w, "done check-failed timed-out failed killed")
	w.Run("batch", "status").OK().Says(`$(touch x)\n#SBATCH --bad`)
	w.Run("batch", "diff").OK().Says("+#SBATCH \"`id`", "b/partial")
	w.Write(w.AgentHome("standin")+"/fixed", "")
	w.Write(w.AgentHome("standin")+"/runs", "")
	w.Run("batch", "resume").OK()
	lab.Eventually(t, "the batch ends", func() bool { return !batch.Live(results(w)) })
	expectStates(w, "done check-failed done done done")
	if runs := slices.Sorted(strings.FieldsSeq(w.Read(w.AgentHome("standin") + "/runs"))); !slices.Equal(runs, []string{"fails", "killed", "slow"}) {
		t.Errorf("resume ran %v", runs)
	}
	w.Host(`find "$1" -name x -o -name copy`, w.Dir).OK().Prints("")
}

func TestBatchOutcomesAndResume(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		w.Setenv("TMPDIR=" + w.Outside)
		run := w.Start("batch", "run", outcomes(w))
		lab.Eventually(t, "the last task runs", func() bool { return w.Exists(w.AgentHome("standin") + "/stuck") })
		w.Run("batch", "resume").Refused("still running")
		if w.Engine == "docker" {
			w.Run("batch", "cancel").OK()
		} else {
			w.Must(run.Process.Kill())
		}
		run.Result()
		resumeRunsOnlyUnfinished(t, w)
	})
}

func TestBatchStopsOnAccountErrors(t *testing.T) {
	w := on(t, "apptainer")
	w.StandIn()
	var tasks []string
	for i := range 5 {
		tasks = append(tasks, task(fmt.Sprint(i), `test "$SECRET" = right || echo '{"kind":"fail","why":"usage limit reached"}'`))
	}
	w.Run("batch", "run", "--env-var", "SECRET=made-up-value", tasksFile(w, tasks...)).Exits(1)
	expectStates(w, "failed failed failed not-run not-run")
	w.Host("grep -r made-up-value ~/.local || true").OK().Prints("")
	w.Run("batch", "resume").Refused("SECRET was not stored")
	w.Setenv("SECRET=right")
	w.Run("batch", "resume").OK()
}
