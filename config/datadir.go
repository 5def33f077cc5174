package config

import "cmp"

// HasUsersDataDir reports whether the user chose DataDir, and no project file. It can then be read with no approval.
func (c *Config) HasUsersDataDir() bool {
	return c.DataDir == cmp.Or(c.Flags.DataDir, c.env.DataDir, c.user.DataDir, c.Dirs.Data)
}
