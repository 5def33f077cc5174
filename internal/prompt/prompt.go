// Package prompt gathers the prompt from the command line, a file or standard input.
package prompt

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/textfile"
)

// Limit is the size of the largest prompt.
const Limit = 8 * textfile.MiB

// patience is how long a pipe may stay silent when there is a prompt already. A
// calling program often leaves its own input open and never writes to it.
const patience = 2 * time.Second

// Source is the ways in which a prompt may have been given.
type Source struct {
	Words      []string
	Flag, File string
	// Piped takes piped input too: as the prompt, or appended to it.
	Piped bool
}

// Read returns the prompt, which is empty if there is none.
func (s Source) Read(con console.Console) (text string, err error) {
	text = strings.Join(s.Words, " ")
	if text != "" && s.Flag+s.File != "" || s.Flag != "" && s.File != "" {
		return "", errors.New("the prompt is given twice; use one of words after the workspace, -p and --prompt-file")
	}
	switch text += s.Flag; s.File {
	case "":
	case "-":
		return FromFile("standard input", con.In)
	default:
		file, err := os.Open(s.File) // may be a pipe, as in <(command)
		if err != nil {
			return "", fmt.Errorf("--prompt-file: %w; correct the path", err)
		}
		defer file.Close()
		if text, err = FromFile(s.File, file); err != nil {
			return "", err
		}
	}
	if !s.Piped || !hasInput(con, text == "") {
		return text, nil
	}
	piped, err := textfile.Decode("standard input", con.In, Limit)
	if strings.TrimSpace(piped) == "" {
		return text, err
	}
	return strings.TrimPrefix(text+"\n\n", "\n\n") + piped, err
}

// FromFile reads a prompt that is the whole of a file.
func FromFile(name string, file io.Reader) (string, error) {
	text, err := textfile.Decode(name, file, Limit)
	switch {
	case err != nil:
		return "", err
	case strings.TrimSpace(text) == "":
		return "", fmt.Errorf("%s is empty; write the prompt there", name)
	case strings.ContainsRune(text, 0) || !utf8.ValidString(text):
		return "", fmt.Errorf("%s is not UTF-8 text; save the prompt as plain text or Markdown, in UTF-8", name)
	}
	return strings.Trim(textfile.Unix(text), "\n"), nil
}

func hasInput(con console.Console, needed bool) bool {
	file, ok := con.In.(*os.File)
	if !ok {
		return false
	}
	if info, err := file.Stat(); err != nil || info.Mode()&fs.ModeDevice != 0 {
		return false
	}
	if needed {
		return true
	}
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(file.Fd()), Events: unix.POLLIN}}, int(patience.Milliseconds()))
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if ready == 0 {
			con.Say("standard input sent nothing in %s, so it is left out; to wait for it, use --prompt-file -", patience)
		}
		return ready > 0
	}
}
