package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/alecthomas/kong"
)

// manualCmd prints the manual page, from the same grammar as the help text.
type manualCmd struct{}

func (*manualCmd) Run(a *app, ctx *kong.Context) error {
	escape := strings.NewReplacer(`\`, `\e`, "-", `\-`).Replace
	var page strings.Builder
	fmt.Fprintf(&page, ".TH AGENT\\-CONTAINER 1\n.SH NAME\n%s \\- %s\n", escape(programName), escape(summary))
	fmt.Fprintf(&page, ".SH SYNOPSIS\n.nf\n%s\n.fi\n.SH EXAMPLES\n.nf\n%s\n.fi\n", escape(usage), escape(examples))
	fmt.Fprintf(&page, ".SH ARGUMENTS FOR THE AGENT\n.nf\n%s\n.fi\n", escape(passingArguments))
	list := func(rows [][2]string) {
		for _, row := range rows {
			fmt.Fprintf(&page, ".TP\n\\fB%s\\fR\n\\&%s\n", escape(row[0]), escape(row[1]))
		}
	}
	var describe func(node *kong.Node)
	describe = func(node *kong.Node) {
		for _, child := range node.Children {
			if own := sections(child); !child.Hidden && child != node.DefaultCmd && len(own) > 0 {
				fmt.Fprintf(&page, ".SS %s\n", escape(child.Path()))
				for _, s := range own {
					list(s.rows)
				}
				describe(child)
			}
		}
	}
	for _, s := range sections(ctx.Model.Node) {
		fmt.Fprintf(&page, ".SH %s\n", strings.ToUpper(s.title))
		if list(s.rows); s.title == "Commands" {
			describe(ctx.Model.Node)
		}
	}
	page.WriteString(".SH FILES\n")
	list([][2]string{
		{".agent-container.toml", "The project's settings."},
		{"~/.config/agent-container/config.toml", "Your own settings."},
		{"/etc/agent-container/config.toml", "The site's defaults and restrictions."},
		{"/usr/share/doc/agent-container/", "The full manual."},
	})
	fmt.Fprintf(&page, ".SH EXIT STATUS\nThe agent's, or %d if the launcher itself fails.\n", ownFailure)
	_, err := io.WriteString(a.console.Out, page.String())
	return err
}
