package config

import (
	"fmt"
	"os"
	"strings"
)

// loadWrapped reads the variables through which ralphex and ralphterm pass mounts and variables to their containers.
func (c *Config) loadWrapped(typed origin) error {
	mounts, _ := lookup("mounts")
	variables, _ := lookup("env_vars")
	for _, tool := range []string{"RALPHEX", "RALPHTERM"} {
		var layer Settings
		volumes, err := splitVolumes(os.Getenv(tool + "_EXTRA_VOLUMES"))
		if err == nil {
			err = mounts.assign(&layer, volumes, typed)
		}
		if err != nil {
			return fmt.Errorf("%s_EXTRA_VOLUMES: %w", tool, err)
		}
		var names []string
		for name := range strings.SplitSeq(os.Getenv(tool+"_EXTRA_ENV"), ",") {
			names = append(names, strings.TrimSpace(name))
		}
		if err := variables.assign(&layer, names, typed); err != nil {
			return fmt.Errorf("%s_EXTRA_ENV: %w", tool, err)
		}
		c.wrapped = overlay(c.wrapped, layer)
	}
	return nil
}

// splitVolumes unpacks host:container[:ro] groups that are joined by colons.
func splitVolumes(packed string) (mounts []string, err error) {
	for parts := strings.FieldsFunc(packed, func(r rune) bool { return r == ':' }); len(parts) > 0; {
		size := 2
		if len(parts) > size && (parts[size] == "ro" || parts[size] == "rw") {
			size++
		}
		if len(parts) < size {
			return nil, fmt.Errorf("%q has no container path; write host:container[:ro] groups, as in /a:/a:ro:/b:/b", parts[0])
		}
		mounts, parts = append(mounts, strings.Join(parts[:size], ":")), parts[size:]
	}
	return mounts, nil
}
