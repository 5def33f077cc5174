package backend

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
)

const answerPrefix = "probe-"

// Recall returns what ask last said about the program or socket at path. It asks
// again after that file changes, the node restarts, or Forget. Failures are not kept.
func (o Options) Recall(path, question string, ask func() (string, error)) (string, error) {
	file, err := o.answerFile(path, question)
	if err != nil {
		return "", err
	}
	if answer, err := os.ReadFile(file); err == nil {
		return string(answer), nil
	}
	answer, err := ask()
	if err == nil {
		o.keep(file, answer)
	}
	return answer, err
}

// Correct replaces what Recall returns.
func (o Options) Correct(path, question, answer string) {
	if file, err := o.answerFile(path, question); err == nil {
		o.keep(file, answer)
	}
}

func (o Options) answerFile(path, question string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	return filepath.Join(o.Host.Local, answerPrefix+paths.Digest(path, question, fmt.Sprint(info.ModTime().UnixNano(), info.Size()), host.Kernel())), nil
}

func (o Options) keep(file, answer string) {
	if o.Remember {
		_ = renameio.WriteFile(file, []byte(answer), 0o600) // at worst we ask again
	}
}

// Forget drops the remembered answers, as is right after an engine fails to start.
func (o Options) Forget() {
	entries, _ := os.ReadDir(o.Host.Local)
	for _, entry := range entries {
		if matched, _ := filepath.Match(answerPrefix+"*", entry.Name()); matched {
			_ = os.Remove(filepath.Join(o.Host.Local, entry.Name()))
		}
	}
}
