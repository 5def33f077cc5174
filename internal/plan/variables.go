package plan

import (
	"cmp"
	"strings"

	"github.com/agent-container/agent-container/config"
)

// alwaysPassed are the host variables that get in unlisted.
var alwaysPassed = []string{
	"TERM", "COLORTERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "NO_COLOR", "TZ", "LANGUAGE", "AWS_PROFILE", "AWS_REGION",
}

func (p *planner) planVariables() error {
	for _, name := range alwaysPassed {
		if value, set := p.Host.Env[name]; set {
			p.command.set(name, literal(value))
		}
	}
	p.command.Locale = []string{"LANG=" + cmp.Or(p.Host.Env["LANG"], "C.UTF-8")}
	for _, category := range []string{"ALL", "CTYPE", "COLLATE", "MESSAGES", "MONETARY", "NUMERIC", "TIME"} {
		if value := p.Host.Env["LC_"+category]; value != "" {
			p.command.Locale = append(p.command.Locale, "LC_"+category+"="+value)
		}
	}
	p.command.set("HOME", literal(p.Home))
	p.command.set("USER", literal(p.User.Name))
	p.command.set("LOGNAME", literal(p.User.Name))

	var given []string
	for _, path := range p.Config.EnvFiles {
		if p.Unapproved {
			continue
		}
		lines, err := config.ReadEnvFile(path)
		if err != nil {
			return err
		}
		given = append(given, lines...)
	}
	p.listedVariables = map[string]string{}
	for _, variable := range append(given, p.Config.EnvVars...) {
		name, value, hasValue := strings.Cut(variable, "=")
		if !hasValue {
			value, hasValue = p.Host.Env[name]
		}
		if hasValue {
			p.listedVariables[name] = value
			p.command.set(name, literal(value))
		}
	}
	return nil
}
