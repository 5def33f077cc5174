package jobs

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
)

// FileNames fills in the patterns of --output, --error and --input. Array and Index are empty for a job that is no array.
type FileNames struct {
	Job, Array, Index, Name, User string
	// Host, Step and Task are empty until the job runs. Step is also empty for the job's script.
	Host, Step, Task string
}

// Default is the pattern of a job that gives no --output.
func (f FileNames) Default() string {
	if f.Array != "" {
		return "slurm-%A_%a.out"
	}
	return "slurm-%j.out"
}

// Path is the file that a pattern means for a job that runs in dir.
func (f FileNames) Path(dir, pattern string) string {
	const noIndex, widest = "4294967294", 10
	values := map[byte]string{
		'%': "%", 'A': cmp.Or(f.Array, f.Job), 'a': cmp.Or(f.Index, noIndex), 'j': f.Job, 'J': strings.TrimSuffix(f.Job+"."+f.Step, "."),
		'N': f.Host, 'n': "0", 's': cmp.Or(f.Step, "batch"), 't': cmp.Or(f.Task, "0"), 'u': f.User, 'x': f.Name,
	}
	name := strings.ReplaceAll(pattern, `\`, "")
	if name == pattern { // a backslash anywhere turns the patterns off
		name = regexp.MustCompile(`%\d*[%AajJNnstux]`).ReplaceAllStringFunc(pattern, func(found string) string {
			value := values[found[len(found)-1]]
			if value != "" && strings.Trim(value, "0123456789") == "" {
				return fmt.Sprintf("%0*d", min(widest, number(found[1:len(found)-1])), number(value))
			}
			return cmp.Or(value, found)
		})
	}
	if filepath.IsAbs(name) {
		return name
	}
	return strings.TrimSuffix(dir, "/") + "/" + name // not cleaned, since .. after a link is the kernel's to follow
}
