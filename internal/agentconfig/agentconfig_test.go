package agentconfig

import (
	"slices"
	"strings"
	"testing"
)

func TestSecretsAreWithheldUnlessNamed(t *testing.T) {
	for server, want := range map[string]string{
		`"env": {"GITHUB_TOKEN": "canary"}`:                              "GITHUB_TOKEN",
		`"env": {"ANYTHING": "the-canary-7"}`:                            "ANYTHING",
		`"env": {"DB": "postgres://me:canary@db/x"}`:                     "DB",
		`"headers": {"Authorization": "Bearer canary"}`:                  "MY_DB_AUTHORIZATION",
		`"options": {"apiKey": "canary"}`:                                "MY_DB_APIKEY",
		`"args": ["--api-key", "canary"]`:                                "MY_DB_SECRET",
		`"args": ["-e", "SLACK_TOKEN=canary"]`:                           "MY_DB_SECRET",
		`"args": ["--header", "Authorization: Basic canary"]`:            "MY_DB_SECRET",
		`"args": ["postgres://me:canary@db/x"]`:                          "MY_DB_SECRET",
		`"url": "https://example.org/mcp?key=canary&a=b"`:                "MY_DB_SECRET",
		`"url": "https://example.org/s/canary0123456789abcdefghijk/mcp"`: "MY_DB_SECRET",
		`"command": "notify --token canary && x ghp_canary01234567890"`:  "MY_DB_SECRET",
	} {
		for _, isNamed := range []bool{false, true} {
			table, err := Parse("a.json", `{"servers": {"my-db": {`+server+`}}}`)
			withheld, _ := Withhold(table, func(name, secret string) (string, bool) { return secret, isNamed && name == want })
			if text := Inline(table); err != nil || strings.Contains(text, "canary") != isNamed || slices.Contains(withheld, want) == isNamed {
				t.Errorf("%s, named %v: %s without %v, %v", server, isNamed, text, withheld, err)
			}
		}
	}
}

func TestOrdinarySettingsStay(t *testing.T) {
	table, err := Parse("a.json", `{
		"permissions": {"deny": ["Read(./secrets/**)", "Bash(gh auth token:*)", "Bash(export TOKEN=*)"]}, "model": "claude-opus-4-5-20251101",
		"env": {"MAX_THINKING_TOKENS": "8000", "NODE_ENV": "production", "DATA": "/data/set-1", "API": "https://example.org/v1"},
		"servers": {"a": {
			"args": ["-y", "@scope/server@1.2.3", "--token-file", "/run/token", "git+https://example.org/a@0123456789abcdef0123456789abcdef01234567"],
			"command": "curl -H \"Authorization: Bearer $TOKEN\" --token $TOKEN",
			"headers": {"Authorization": "Bearer ${A_TOKEN}"}, "bearer_token_env_var": "B_TOKEN"}}}`)
	before := Inline(table)
	withheld, referred := Withhold(table, func(string, string) (string, bool) { return "", false })
	if err != nil || Inline(table) != before || withheld != nil || !slices.Equal(referred, []string{"B_TOKEN", "A_TOKEN"}) {
		t.Errorf("got %s without %v, referring to %v: %v", Inline(table), withheld, referred, err)
	}
}

func TestFilesAsUsersSaveThem(t *testing.T) {
	for text, want := range map[string]string{
		"a.json\r\n": "{}",
		"a.json{ // note\r\n\"a\": \"//b,]\", /* x */ \"n\": [1,],}": `{"a"="//b,]","n"=[1]}`,
		"a.json{\n\"a\": 1\n\"b\": 2}":                               "line 3 is not valid JSON",
		"a.json{} {}":                                                "line 1 is not valid JSON",
		"a.json[]":                                                   "it is not a JSON object",
		"a.tomla = 1\r\n[b]\r\nc = 'd'":                              `{"a"=1,"b"={"c"="d"}}`,
		"a.tomla = 1\nb = secret":                                    "line 2 is not valid TOML",
	} {
		table, err := Parse(text[:6], text[6:])
		got := Inline(table)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%q gives %s", text, got)
		}
	}
}
