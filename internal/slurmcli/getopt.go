package slurmcli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/jobs"
)

// syntax is a command's options, as words of the form [LETTER|]NAME[=|?]. One with = needs a value, and one with ? may have one attached.
type syntax struct {
	served string
	// refused are those of the real command that are not served.
	refused string
	// stopsAtWord leaves all that follows the first word that is no option, as a script's arguments are left.
	stopsAtWord bool
	// badUsage is the real command's exit code for an option that it does not know.
	badUsage int
}

type optionForm struct {
	letter, name           string
	needsValue, takesValue bool
	refused                bool
}

func (s syntax) forms() (forms []optionForm) {
	served := strings.Fields(s.served + " V|version help usage")
	for i, word := range append(served, strings.Fields(s.refused)...) {
		form := optionForm{name: strings.TrimRight(word, "=?"), needsValue: strings.HasSuffix(word, "="), refused: i >= len(served)}
		form.takesValue = form.name != word
		if letter, name, hasLetter := strings.Cut(form.name, "|"); hasLetter {
			form.letter, form.name = letter, name
		}
		forms = append(forms, form)
	}
	return forms
}

type option struct{ name, value string }

// options are in the order given, so the last of a name wins.
type options []option

func (all options) lookup(name string) (value string, given bool) {
	for _, o := range slices.Backward(all) {
		if o.name == name {
			return o.value, true
		}
	}
	return "", false
}

func (all options) get(name string) string {
	value, _ := all.lookup(name)
	return value
}

func (all options) has(name string) bool {
	_, given := all.lookup(name)
	return given
}

// usageError is a complaint of getopt's, which Slurm prints in a form of its own.
type usageError string

func (e usageError) Error() string { return string(e) }

func notServed(what string) error {
	return fmt.Errorf("%s is not available in the sandbox; leave it out", what)
}

// parse reads args as getopt_long does.
func (s syntax) parse(args []string) (given options, words []string, err error) {
	forms := s.forms()
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		switch {
		case arg == "--":
			return given, append(words, args...), nil
		case len(arg) < 2 || arg[0] != '-':
			if words = append(words, arg); s.stopsAtWord {
				return given, append(words, args...), nil
			}
		case arg[1] == '-':
			given, args, err = parseLong(forms, arg, given, args)
		default:
			given, args, err = parseLetters(forms, arg[1:], given, args)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return given, words, nil
}

func parseLong(forms []optionForm, arg string, given options, rest []string) (options, []string, error) {
	name, value, hasValue := strings.Cut(arg[2:], "=")
	var found []optionForm
	var names string
	for _, form := range forms {
		if form.name == name {
			found = []optionForm{form}
			break
		}
		if strings.HasPrefix(form.name, name) {
			found, names = append(found, form), names+" '--"+form.name+"'"
		}
	}
	switch {
	case len(found) == 0:
		return nil, nil, usageError(fmt.Sprintf("unrecognized option '%s'", arg))
	case len(found) > 1:
		return nil, nil, usageError(fmt.Sprintf("option '%s' is ambiguous; possibilities:%s", arg, names))
	}
	form := found[0]
	switch {
	case form.refused:
		return nil, nil, notServed("--" + form.name)
	case hasValue && !form.takesValue:
		return nil, nil, usageError(fmt.Sprintf("option '--%s' doesn't allow an argument", form.name))
	case !hasValue && form.needsValue && len(rest) == 0:
		return nil, nil, usageError(fmt.Sprintf("option '--%s' requires an argument", form.name))
	case !hasValue && form.needsValue:
		value, rest = rest[0], rest[1:]
	}
	return append(given, option{form.name, value}), rest, nil
}

func parseLetters(forms []optionForm, letters string, given options, rest []string) (options, []string, error) {
	for letters != "" {
		letter, value := letters[:1], ""
		letters = letters[1:]
		i := slices.IndexFunc(forms, func(form optionForm) bool { return form.letter == letter })
		switch {
		case i < 0:
			return nil, nil, usageError(fmt.Sprintf("invalid option -- '%s'", letter))
		case forms[i].refused:
			return nil, nil, notServed("--" + forms[i].name)
		case forms[i].takesValue && letters != "":
			value, letters = letters, ""
		case forms[i].needsValue && len(rest) == 0:
			return nil, nil, usageError(fmt.Sprintf("option requires an argument -- '%s'", letter))
		case forms[i].needsValue:
			value, rest = rest[0], rest[1:]
		}
		given = append(given, option{forms[i].name, value})
	}
	return given, rest, nil
}

// parse also answers --help and --version, after which the command ends.
func (c command) parse(s syntax, args []string) (options, []string, error) {
	given, words, err := s.parse(args)
	switch usage, isUsage := err.(usageError); { //nolint:errorlint // it is never wrapped
	case isUsage:
		err = exitError{code: max(1, s.badUsage), text: fmt.Sprintf("%s: %s\nTry \"%[1]s --help\" for more information\n", c.name, usage)}
	case given.has("help") || given.has("usage"):
		c.help(s)
		err = exitError{}
	case given.has("version"):
		if err = c.relay(jobs.Request{Verb: jobs.Version}); err == nil {
			err = exitError{}
		}
	}
	return given, words, err
}

func (c command) help(s syntax) {
	fmt.Fprintf(c.out, "Usage: %s [OPTIONS...]\nIn this sandbox, it knows only this project's jobs, and has these of Slurm's options:\n", c.name)
	for _, form := range s.forms() {
		letter, value := "    ", ""
		if form.letter != "" {
			letter = "-" + form.letter + ", "
		}
		if form.needsValue {
			value = "=VALUE"
		}
		if !form.refused {
			fmt.Fprintf(c.out, "  %s--%s%s\n", letter, form.name, value)
		}
	}
}
