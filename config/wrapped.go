package config

import (
	"fmt"
	"os"
	"strings"
)

// loadWrapped reads the variables through which ralphex passes mounts and variables to its container.
func (c *Config) loadWrapped(typed origin) error {
	volumes, err := splitVolumes(os.Getenv("RALPHEX_EXTRA_VOLUMES"))
	if err == nil {
		mounts, _ := lookup("mounts")
		err = mounts.assign(&c.Wrapped, volumes, typed)
	}
	if err != nil {
		return fmt.Errorf("RALPHEX_EXTRA_VOLUMES: %w", err)
	}
	var names []string
	for name := range strings.SplitSeq(os.Getenv("RALPHEX_EXTRA_ENV"), ",") {
		names = append(names, strings.TrimSpace(name))
	}
	variables, _ := lookup("env_vars")
	if err := variables.assign(&c.Wrapped, names, typed); err != nil {
		return fmt.Errorf("RALPHEX_EXTRA_ENV: %w", err)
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
