package batch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/stream"
	"github.com/agent-container/agent-container/vendors"
)

const (
	// costs has an empty file for each run that cost something, named RUN_DOLLARS.
	costs = "costs"
	// refusals has, for each agent, an empty file for each task in a row that its account or API failed.
	refusals = "refusals"
	// refusalLimit is how many may do so before the rest are held back.
	refusalLimit = 3
)

// heldBack says why a task must not start, or nothing.
func (b *Batch) heldBack(a attempt, task Task) string {
	if refused, _ := os.ReadDir(filepath.Join(b.attemptDir(a, refusals), task.Agent)); len(refused) >= refusalLimit {
		return "held back after repeated login, usage-limit or connection errors; fix that, then `batch resume`"
	}
	if a.MaxCost == 0 {
		return ""
	}
	spent := a.SpentBefore
	entries, _ := os.ReadDir(b.attemptDir(a, costs))
	for _, entry := range entries {
		_, dollars, _ := strings.Cut(entry.Name(), "_")
		cost, _ := strconv.ParseFloat(dollars, 64)
		spent += cost
	}
	if spent >= a.MaxCost {
		return fmt.Sprintf("held back, since the batch has cost $%.2f; `batch resume --max-cost` takes a higher limit", spent)
	}
	return ""
}

// noteOutcome leaves what heldBack needs to know of a run.
func (b *Batch) noteOutcome(a attempt, task Task, index int, record *runs.Run, result Result) {
	if record.CostUSD > 0 {
		_ = os.WriteFile(filepath.Join(b.attemptDir(a, costs), fmt.Sprintf("%s_%g", record.ID, record.CostUSD)), nil, 0o600)
	}
	refused := filepath.Join(b.attemptDir(a, refusals), task.Agent)
	switch {
	case result.State.Finished():
		_ = os.RemoveAll(refused)
	case result.State == Killed:
	case record.APIUnreachable || record.Status == runs.Exited && stream.IsAccountProblem(result.Error):
		_ = os.MkdirAll(refused, 0o700)
		_ = os.WriteFile(filepath.Join(refused, strconv.Itoa(index)), nil, 0o600)
	}
}

func totalCost(results []Result) (dollars float64) {
	for _, result := range results {
		dollars += result.CostUSD
	}
	return dollars
}

// CheckCostLimit refuses a --max-cost that could hold nothing back, and names the agents that it cannot count.
func CheckCostLimit(tasks []Task, catalog vendors.Catalog, con console.Console) error {
	agents := Agents(tasks)
	silent := slices.DeleteFunc(slices.Clone(agents), func(name string) bool {
		vendor := catalog.Find(name)
		return vendor != nil && slices.ContainsFunc(vendor.Events, func(rule vendors.Event) bool { return len(rule.Cost) > 0 })
	})
	if len(silent) == len(agents) {
		return fmt.Errorf("--max-cost cannot work, since %s reports no cost; drop it, and set a limit with your provider", strings.Join(silent, " and "))
	}
	if len(silent) > 0 {
		con.Say("--max-cost does not count %s, which reports no cost", strings.Join(silent, " and "))
	}
	return nil
}
