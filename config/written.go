package config

import (
	"cmp"
	"path/filepath"

	"github.com/agent-container/agent-container/internal/paths"
)

// NoteWrittenInRun records that an agent may have written a project file. From then on, its choice of agent needs approval.
func NoteWrittenInRun(approvalsDir, project string) error {
	return writeRecord(writtenMark(approvalsDir, project), []byte(project+"\n"))
}

func writtenMark(approvalsDir, project string) string {
	return filepath.Join(approvalsDir, paths.Digest(paths.Real(filepath.Dir(project)), filepath.Base(project))+".written")
}

// mayBeAgentsChoice reports whether one agent may have named another, which would get that one's key, login and settings.
func (c *Config) mayBeAgentsChoice(agent string) bool {
	return agent != cmp.Or(c.base.Agent, DefaultAgent) && paths.Exists(writtenMark(c.Dirs.Approvals, c.Project.Path))
}
