package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/paths"
)

// LinkTarget is a path that a hide pattern reached through a link. No mount can keep an agent from
// removing a link, so the path is on record, and stays hidden in every run that has the pattern.
type LinkTarget struct{ Pattern, Path string }

// RecordOf is the file that keeps a target hidden. Each has its own, so that parallel runs lose none.
func (c *Config) RecordOf(target LinkTarget) string {
	return filepath.Join(c.linkRecords(), paths.Digest(target.Pattern)+"-"+paths.Digest(target.Path))
}

func (c *Config) linkRecords() string { return filepath.Join(c.Dirs.Approvals, "hidden") }

// LinkTargets reads the targets that are on record for the hide patterns.
func (c *Config) LinkTargets() (targets []LinkTarget, err error) {
	if len(c.Hide) == 0 {
		return nil, nil
	}
	entries, err := os.ReadDir(c.linkRecords())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot read which paths stay hidden: %w; correct its permissions", err)
	}
	for _, pattern := range slices.Compact(slices.Sorted(slices.Values(c.Hide))) {
		digest := paths.Digest(pattern)
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Name(), digest) {
				continue
			}
			path, err := os.ReadFile(filepath.Join(c.linkRecords(), entry.Name()))
			if err != nil {
				return nil, fmt.Errorf("cannot read which path stays hidden: %w; correct its permissions, or delete it", err)
			}
			targets = append(targets, LinkTarget{Pattern: pattern, Path: string(path)})
		}
	}
	return targets, nil
}

// RecordLinkTargets puts targets on record.
func (c *Config) RecordLinkTargets(targets []LinkTarget) error {
	for _, target := range targets {
		if paths.Exists(c.RecordOf(target)) {
			continue
		}
		if err := writeRecord(c.RecordOf(target), []byte(target.Path)); err != nil {
			return err
		}
	}
	return nil
}
