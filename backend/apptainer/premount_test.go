package apptainer

import (
	"os"
	"path/filepath"
	"testing"
)

func TestEveryRuleOnImagesIsSeen(t *testing.T) {
	const usual = "# limit container paths = /scratch\nallow container sif = yes\r\nimage driver = \nmount home = no\n"
	for _, c := range []struct {
		config, list string
		limits       bool
	}{
		{usual, "# a list\nactivated = false # for now\n", false},
		{usual, "", false},
		{usual + "allow container sif = no", "", true},
		{usual + "\tallow container dir=no\r\n", "", true},
		{usual + "limit container owners = root\n", "", true},
		{usual + "limit container groups = staff\n", "", true},
		{usual + "  limit container paths = /sw\n", "", true},
		{usual + "image driver = theirs\n", "", true},
		{usual, "activated = true\n", true},
		{usual, "'Activated'=true\n", true},
	} {
		dir := t.TempDir()
		if !limitsImages(dir) {
			t.Fatal("a config that cannot be read may have any rule")
		}
		for name, text := range map[string]string{"apptainer.conf": c.config, "ecl.toml": c.list} {
			if text == "" {
				continue
			}
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if limitsImages(dir) != c.limits {
			t.Errorf("%q with %q: want %v", c.config, c.list, c.limits)
		}
	}
}
