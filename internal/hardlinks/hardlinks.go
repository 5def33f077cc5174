// Package hardlinks keeps a run's writes from leaving through hard links. Mounts cannot do that: a file that
// pnpm, conda or `cp -al` linked is the same file in a store or a snapshot. So each file that has a name
// outside the writable directories gets a copy of its own before the command starts.
package hardlinks

import (
	"context"
	"fmt"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/scan"
)

// Separate makes those copies, and then the Before records again. An error means that the command must not start.
// stateDir is out of the agent's reach.
func Separate(ctx context.Context, walk *scan.Scan, stateDir string, con console.Console) error {
	links, cutShort := linksOf(walk, before), wasCutShort(walk)
	if !cutShort && !(memory{}).suspects(links) {
		return nil
	}
	known := recall(walk, stateDir)
	if !known.Pending && !known.suspects(links) && (!cutShort || !known.suspects(sample(ctx, walk))) {
		return nil
	}

	defer known.lock(ctx, con)()
	if cutShort {
		con.Say("reading all of the writable directories, to find where their hard links lead")
	}
	found := survey(ctx, walk)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	for _, leftover := range found.leftovers {
		leftover.remove()
	}
	err := replaceAll(ctx, found.exposed, con)
	if known.Pending, known.Harmless = err != nil, found.harmless; cutShort || found.hasUnwritable {
		known.store()
	}
	if err == nil && len(found.exposed)+len(found.leftovers) > 0 {
		walk.Restart(ctx)
		walk.Wait()
	}
	return err
}

// Review uses the After records where the Before ones were cut short. It tells the next start whether
// to look at everything, and returns lines for the exit report.
func Review(walk *scan.Scan, stateDir string) (report []string) {
	if !wasCutShort(walk) {
		return nil
	}
	known := recall(walk, stateDir)
	links, harmless, pending, changed := linksOf(walk, after), map[changes.Linked]bool{}, false, 0
	for file := range links {
		if links.HasAllNames(file) || known.Harmless[file] {
			harmless[file] = true
		} else if pending = true; file.Ctime >= walk.Dirs[0].Before.Started.UnixNano() {
			changed++
		}
	}
	if pending || known.Pending || len(harmless) > 0 {
		known.Pending, known.Harmless = pending, harmless
		known.store()
	}
	if changed > 0 {
		report = append(report, fmt.Sprintf("%d file(s) with hard links outside the writable directories changed during the run, and so under their other names too; the next run gives them copies of their own", changed))
	}
	return report
}

func before(dir *scan.Dir) *changes.Record { return dir.Before }

func after(dir *scan.Dir) *changes.Record { return dir.After }

// linksOf counts names across the directories, since a link from one to another stays inside.
func linksOf(walk *scan.Scan, record func(*scan.Dir) *changes.Record) changes.Links {
	var records []*changes.Record
	for _, dir := range walk.Dirs {
		records = append(records, record(dir))
	}
	return changes.LinksIn(records...)
}

func wasCutShort(walk *scan.Scan) bool { return len(walk.Unfinished()) > 0 }
