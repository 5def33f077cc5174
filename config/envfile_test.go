package config

import (
	"slices"
	"strings"
	"testing"
)

func TestEnvFilesAsPeopleWriteThem(t *testing.T) {
	t.Setenv("ON_HOST", "host")
	for text, want := range map[string][]string{
		`A="a b"`:                            {"A=a b"},
		`A='a "b" ${C} \n'`:                  {`A=a "b" ${C} \n`},
		"export A=a\n\texport  B = 'b'":      {"A=a", "B=b"},
		"A=a  # note\nB=\"b # c\" # it's":    {"A=a", "B=b # c"},
		"A=#fff\nB= # none\nC=x#y\nD=''":     {"A=#fff", "B=", "C=x#y", "D="},
		"A=a b \t\nexport=1\u00a0# note":     {"A=a b", "export=1"},
		"A=\"one\r\ntwo\"\r\nB=1":            {"A=one\ntwo", "B=1"},
		`A="x\n\"y\" \${B} C:\dir\\"`:        {"A=x\n\"y\" ${B} C:\\dir\\"},
		`A={"k": "it's"}`:                    {`A={"k": "it's"}`},
		`A=$2b$10$ON_HOST\new$(id)`:          {`A=$2b$10$ON_HOST\new$(id)`},
		"A=a\nB=\"${A}/${ON_HOST}/${N:-d}\"": {"A=a", "B=a/host/d"},
		"export ON_HOST # note\nNOT_THERE":   {"ON_HOST=host"},
	} {
		if got, err := ParseEnvFile("f", text); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gives %q (%v), want %q", text, got, err, want)
		}
	}
}

func TestEnvFileErrorsNameTheLineAndShowNoValue(t *testing.T) {
	for _, line := range []string{`A="secret`, `A='secret' more`, "A: secret", "secret-key", "=secret", "1A=secret", "A=secret\xff", "A=secret\x00", "A=secret${NOT_THERE}"} {
		if _, err := ParseEnvFile("f", "# comment\nB='two\nlines'\n"+line); err == nil || !strings.HasPrefix(err.Error(), "f:4: ") || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gives %v", line, err)
		}
	}
}

func TestEveryWayToTakeAHostVariableCountsAsAnImport(t *testing.T) {
	path := t.TempDir() + "/env"
	write(t, path, "A=1\nexport B\nC=${A}${D}\nE=\"${F:-x}\"\nG='${H}'")
	if got := importedNames(path); got != "B, D, F" {
		t.Errorf("got %q", got)
	}
}
