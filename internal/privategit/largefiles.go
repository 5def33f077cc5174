package privategit

import (
	"cmp"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
)

// largeFiles calls visit for each file of git-lfs or git-annex, with its key.
func largeFiles(d dir, visit func(name, key string) error) error {
	each := func(name string, entry fs.DirEntry) error {
		isLFS := strings.HasPrefix(name, lfsDir) && len(entry.Name()) == 64 && name == path.Join(lfsDir, entry.Name()[:2], entry.Name()[2:4], entry.Name())
		isAnnexed := strings.HasPrefix(name, annexDir) && strings.Count(name, "/") == annexKeyDepth+1 && path.Base(path.Dir(name)) == entry.Name()
		switch {
		case !entry.Type().IsRegular():
		case isLFS:
			return visit(name, "SHA256--"+entry.Name())
		case isAnnexed:
			return visit(name, entry.Name())
		}
		return nil
	}
	if info, err := d.Lstat(annexDir); err == nil && info.IsDir() {
		return cmp.Or(d.walk(lfsDir, each), d.walk(annexDir, each))
	}
	return d.walk(lfsDir, each)
}

var errWrongContent = errors.New("it does not match its name")

// deliverLargeFiles adds the content that the user lacks, if it is what its key says. It replaces nothing.
func (s *Sync) deliverLargeFiles() error {
	return largeFiles(s.agent.dir, func(name, key string) error {
		if s.staged[name] || s.user.has(name) {
			return nil
		}
		content, err := s.agent.open(name)
		if err != nil {
			return err
		}
		defer content.Close()
		err = s.user.replace(name, 0o444, func(file *os.File) error { return cmp.Or(copyChecked(file, content, key), file.Sync()) })
		if s.staged[name] = errors.Is(err, errWrongContent); s.staged[name] {
			s.note("%q was not brought in, since %v", name, err)
			return nil
		}
		return err
	})
}

// copyChecked checks what a key of git-annex says, BACKEND[-sSIZE]--DIGEST[.EXTENSION], as far as the backend is a usual one.
func copyChecked(to io.Writer, from io.Reader, key string) error {
	fields, digest, _ := strings.Cut(key, "--")
	backend, fields, _ := strings.Cut(fields, "-")
	newHash, known := digests[strings.TrimSuffix(backend, "E")]
	if !known {
		newHash = digests["MD5"]
	}
	sum := newHash()
	size, err := io.Copy(io.MultiWriter(to, sum), from)
	stated, _, _ := strings.Cut(fields, "-")
	if err == nil && (known && !strings.HasPrefix(digest, hex.EncodeToString(sum.Sum(nil))) || strings.HasPrefix(stated, "s") && stated[1:] != strconv.FormatInt(size, 10)) {
		return errWrongContent
	}
	return err
}

var digests = map[string]func() hash.Hash{"MD5": md5.New, "SHA1": sha1.New, "SHA256": sha256.New, "SHA512": sha512.New}
