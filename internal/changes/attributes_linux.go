package changes

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// CopyAttributes gives a file exactly the extended attributes of another, its ACL among them.
func CopyAttributes(to, from *os.File) error {
	want, wantErr := attributes(from)
	have, haveErr := attributes(to)
	if err := errors.Join(wantErr, haveErr); err != nil {
		return err
	}
	delete(want, "security.capability") // like setuid, it must not pass to the agent's content
	names := slices.AppendSeq(slices.Collect(maps.Keys(want)), maps.Keys(have))
	slices.Sort(names)
	// Backward, because setting user.* needs the write permission that system.posix_acl_access may take away.
	for _, name := range slices.Backward(slices.Compact(names)) {
		var err error
		if value, wanted := want[name]; !wanted {
			err = unix.Fremovexattr(int(to.Fd()), name)
		} else if old, had := have[name]; !had || !bytes.Equal(old, value) {
			err = unix.Fsetxattr(int(to.Fd()), name, value, 0)
		}
		// The others belong to the filesystem or the security policy, which may refuse them.
		if err != nil && (strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "system.") && strings.Contains(name, "acl")) {
			return fmt.Errorf("keeping its attribute %q: %w", name, err)
		}
	}
	return nil
}

func attributes(file *os.File) (map[string][]byte, error) {
	fd := int(file.Fd())
	if size, err := unix.Flistxattr(fd, nil); errors.Is(err, unix.ENOTSUP) || err == nil && size == 0 {
		return nil, nil
	}
	buf := make([]byte, 64<<10) // the kernel's limit for a list and for a value
	size, err := unix.Flistxattr(fd, buf)
	if err != nil {
		return nil, err
	}
	values := map[string][]byte{}
	for name := range strings.FieldsFuncSeq(string(buf[:size]), func(r rune) bool { return r == 0 }) {
		size, err := unix.Fgetxattr(fd, name, buf)
		switch {
		case err == nil:
			values[name] = bytes.Clone(buf[:size])
		case !errors.Is(err, unix.ENODATA) && !errors.Is(err, unix.ENOTSUP):
			return nil, fmt.Errorf("reading its attribute %q: %w", name, err)
		}
	}
	return values, nil
}
