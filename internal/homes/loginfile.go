package homes

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/agent-container/agent-container/internal/textfile"
)

const (
	// maxLogin bounds what one project can hand to the others.
	maxLogin = 64 << 10
	// maxSettings bounds a file that is read whole. A login may lie among years of settings.
	maxSettings = 64 * textfile.MiB
)

// loginFile is a file in each home that holds the login, or part of it.
type loginFile struct {
	name string // in the home
	// fields is empty if the whole file is the login.
	fields fields
	// isMain is false for a file that is mostly something else, and so is never replaced unread.
	isMain bool
}

// loginCopy is what one home has of the login.
type loginCopy struct {
	// content is empty if it has none. Equal logins have equal content, however the file is laid out.
	content string
	saved   time.Time
	// isDamaged is set if the file is half written, too large, or no file.
	isDamaged bool
}

func (f loginFile) limit() int64 {
	if f.isMain {
		return textfile.MiB
	}
	return maxSettings
}

func (f loginFile) isEnv() bool { return strings.HasSuffix(f.name, ".env") }

func (f loginFile) decode(text string) (document object, rest string, ok bool) {
	if f.isEnv() {
		document, rest = f.fields.decodeEnv(text)
		return document, rest, true
	}
	return decodeJSON(text)
}

func (f loginFile) read(home *os.Root) loginCopy {
	text, saved, err := readFile(home, f.name, f.limit())
	if errors.Is(err, fs.ErrNotExist) {
		return loginCopy{}
	}
	if err != nil || text == "" {
		return loginCopy{isDamaged: true}
	}
	if len(f.fields) > 0 {
		if !f.isMain && gjson.Valid(text) {
			text = f.fields.narrow(text)
		}
		document, _, ok := f.decode(text)
		picked := f.fields.pick(document)
		if picked == nil {
			return loginCopy{isDamaged: !ok}
		}
		content, _ := json.Marshal(picked)
		text = string(content)
	}
	if len(text) > maxLogin {
		return loginCopy{isDamaged: true}
	}
	return loginCopy{content: text, saved: saved}
}

// write gives a home the login, or takes it away, and keeps whatever else the file holds.
func (f loginFile) write(home *os.Root, content string) error {
	if len(f.fields) > 0 {
		text, _, _ := readFile(home, f.name, f.limit())
		document, rest, ok := f.decode(text)
		if !ok {
			document, rest = object{}, ""
		}
		login, _, _ := decodeJSON(content)
		f.fields.replace(document, login)
		switch {
		case f.isEnv():
			content = encodeEnv(document, rest)
		case len(document) > 0:
			content = encodeJSON(document, rest)
		}
	}
	if content == "" {
		return home.Remove(f.name)
	}
	if err := home.MkdirAll(filepath.Dir(f.name), 0o700); err != nil {
		return err
	}
	staged := f.name + "." + rand.Text()
	err := home.WriteFile(staged, []byte(content), 0o600)
	if err == nil {
		err = home.Rename(staged, f.name)
	}
	if err != nil {
		_ = home.Remove(staged)
	}
	return err
}

// openFile opens a regular file that an agent may have written.
func openFile(root *os.Root, name string) (*os.File, fs.FileInfo, error) {
	file, err := root.OpenFile(name, textfile.OpenFlags, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", file.Name())
	}
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, info, nil
}

func readFile(root *os.Root, name string, limit int64) (text string, saved time.Time, err error) {
	file, info, err := openFile(root, name)
	if err != nil {
		return "", saved, err
	}
	defer file.Close()
	text, err = textfile.Decode(name, file, limit)
	return text, info.ModTime(), err
}

// expiry returns the latest of the times at a gjson path, each in milliseconds or in a JWT. It is zero if there is none.
func expiry(content, path string) (latest time.Time) {
	if path == "" {
		return latest
	}
	for _, value := range gjson.Get(content, path).Array() {
		milliseconds := value.Int()
		if parts := strings.Split(value.Str, "."); len(parts) == 3 {
			claims, _ := base64.RawURLEncoding.DecodeString(parts[1])
			milliseconds = gjson.GetBytes(claims, "exp").Int() * 1000
		}
		if at := time.UnixMilli(milliseconds); milliseconds > 0 && at.After(latest) {
			latest = at
		}
	}
	return latest
}
