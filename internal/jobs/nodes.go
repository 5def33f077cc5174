package jobs

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// NodeQuery is a question for sinfo.
type NodeQuery struct {
	// Switches and Choices are by the names of its options.
	Switches []string
	Choices  map[string]string
	// Fields are letters of --format or, with ByName, names of --Format. The answer has them whole, with Separator between.
	Fields []string
	ByName bool
}

var (
	// NodeSwitches are the options of sinfo that take no value.
	NodeSwitches = []string{"all", "dead", "exact", "noheader", "hide", "long", "noconvert", "Node", "responding", "list-reasons", "summarize"}
	nodeChoices  = map[string]string{"partition": `\w[\w.,+-]*`, "nodes": nodesPattern, "states": `[\w,&+~*]+`, "sort": `[A-Za-z,#+-]+`}
)

// options spells a query for sinfo, and names the first part of it that is not known to be harmless.
func (q NodeQuery) options() (options []string, err error) {
	invalid := func(name string) error {
		return fmt.Errorf("Invalid --%.40s specification", name) //nolint:staticcheck // Slurm's own words
	}
	for _, name := range NodeSwitches {
		if slices.Contains(q.Switches, name) {
			options = append(options, "--"+name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(q.Choices)) {
		if nodeChoices[name] == "" || !matches(nodeChoices[name], q.Choices[name]) {
			return nil, invalid(name)
		}
		options = append(options, "--"+name+"="+q.Choices[name])
	}
	const maxFields = 100
	switch {
	case len(q.Fields) == 0:
	case len(q.Fields) > maxFields:
		return nil, invalid("format")
	case q.ByName && !slices.ContainsFunc(q.Fields, func(name string) bool { return !matches(`[A-Za-z_]{1,30}`, name) }):
		options = append(options, "--Format="+strings.Join(q.Fields, ":"+Separator+",")+":0")
	case !q.ByName && !slices.ContainsFunc(q.Fields, func(letter string) bool { return !matches(`[A-Za-z]`, letter) }):
		options = append(options, "--format=%"+strings.Join(q.Fields, Separator+"%"))
	default:
		return nil, invalid("format")
	}
	return options, nil
}

func (s *Server) nodes(ctx context.Context, query NodeQuery) Reply {
	options, err := query.options()
	if err != nil {
		return refusal(err)
	}
	return s.polls.ask(question{Nodes, fmt.Sprint(options)}, func() Reply { return s.call(ctx, append([]string{"sinfo"}, options...)...) })
}
