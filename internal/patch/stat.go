package patch

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
)

type fileStat struct {
	change         *changes.Change
	added, deleted int32
	binary         bool
}

func (s fileStat) name() string {
	if s.change.Ignored {
		return console.Line(s.change.Path) + " (ignored)"
	}
	return console.Line(s.change.Path)
}

// WriteStat writes a summary like that of `git diff --stat`. Ignored files are marked if options
// include them, and are otherwise summed up by top directory.
func WriteStat(w io.Writer, set *changes.Set, options Options) error {
	var stats []fileStat
	ignored := map[string]int{}
	for i, c := range set.Changes {
		if c.Ignored && !options.Ignored {
			ignored[strings.SplitAfterN(c.Path, "/", 2)[0]]++
			continue
		}
		stat, err := measure(set, &set.Changes[i])
		if err != nil {
			return fmt.Errorf("%s: %w", console.Line(c.Path), err)
		}
		stats = append(stats, stat)
	}
	out := bufio.NewWriter(w)
	writeTable(out, stats)
	for _, top := range slices.Sorted(maps.Keys(ignored)) {
		if strings.HasSuffix(top, "/") {
			fmt.Fprintf(out, " ignored: %s (%s)\n", console.Line(top), count(ignored[top], "file"))
		} else {
			fmt.Fprintf(out, " ignored: %s\n", console.Line(top))
		}
	}
	return out.Flush()
}

func measure(set *changes.Set, c *changes.Change) (fileStat, error) {
	stat := fileStat{change: c}
	if c.Before != nil && c.After != nil && c.Before.Hash == c.After.Hash {
		return stat, nil
	}
	from, to, err := loadBoth(set, c.Before, c.After)
	if stat.binary = !from.isText || !to.isText; stat.binary {
		return stat, err
	}
	for _, e := range diffLines(from.lines, to.lines) {
		stat.added += int32(e.ReplEnd - e.ReplStart)
		stat.deleted += int32(e.End - e.Start)
	}
	return stat, err
}

func writeTable(out io.Writer, stats []fileStat) {
	const widestName, widestBar = 50, 25
	if len(stats) == 0 {
		return
	}
	var nameWidth, numberWidth, most, added, deleted int
	for _, s := range stats {
		nameWidth = max(nameWidth, min(widestName, utf8.RuneCountInString(s.name())))
		most = max(most, int(s.added+s.deleted))
		added += int(s.added)
		deleted += int(s.deleted)
		if s.binary {
			numberWidth = len("Bin")
		}
	}
	numberWidth = max(numberWidth, len(strconv.Itoa(most)))
	bar := func(sign string, lines int32) string {
		scale := max(most, widestBar)
		return strings.Repeat(sign, (int(lines)*widestBar+scale-1)/scale)
	}
	for _, s := range stats {
		detail := fmt.Sprintf("%*d %s%s", numberWidth, s.added+s.deleted, bar("+", s.added), bar("-", s.deleted))
		if s.binary {
			from, to := side{version: s.change.Before}, side{version: s.change.After}
			detail = fmt.Sprintf("%*s %d -> %d bytes", numberWidth, "Bin", from.size(), to.size())
		}
		fmt.Fprintf(out, " %-*s | %s\n", nameWidth, s.name(), strings.TrimRight(detail, " "))
	}
	fmt.Fprintf(out, " %s changed", count(len(stats), "file"))
	if added > 0 || deleted == 0 {
		fmt.Fprintf(out, ", %s(+)", count(added, "insertion"))
	}
	if deleted > 0 || added == 0 {
		fmt.Fprintf(out, ", %s(-)", count(deleted, "deletion"))
	}
	fmt.Fprintln(out)
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
