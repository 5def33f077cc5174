package homes

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/vendors"
)

// Login is the one login of an agent, as a run in one home sees it.
//
// Agents save a login by rename, beside their locks, so a mounted file or a link would not hold, and a shared
// directory would carry anything. So the login is kept where no sandbox sees it, and each home has a mirror:
// the launcher takes a change from one, and writes it to all the others. The old home is one of them, since
// an earlier release may still be running a job there.
type Login struct {
	// Dir holds the login.
	Dir string

	vendor *vendors.Vendor
	// own and old are homes, by their names in base.
	base, own, old string
}

// Login returns the shared login, or nil if this home takes no part in one.
func (h Home) Login() *Login {
	if !h.IsOwn || h.Vendor == nil || h.Vendor.Login.File == "" {
		return nil
	}
	base := filepath.Join(h.Store.Dir, DefaultWorkspace)
	return &Login{
		Dir: filepath.Join(base, logins, h.Vendor.Name), vendor: h.Vendor,
		base: base, own: paths.Rel(h.Dir(), base), old: paths.Rel(h.Old(), base),
	}
}

// files lists the login's files, the main one first.
func (l *Login) files() []loginFile {
	declared := l.vendor.Login
	files := []loginFile{{name: filepath.Join(l.vendor.State, declared.File), fields: vendors.Fields(declared.Fields), isMain: true}}
	for _, name := range slices.Sorted(maps.Keys(declared.Also)) {
		files = append(files, loginFile{name: filepath.Join(l.vendor.State, name), fields: vendors.Fields(declared.Also[name])})
	}
	return files
}

// record is the stored login of one file.
type record struct {
	Content []byte `json:"content"`
	// Saved is when an agent wrote it, by the filesystem's clock.
	Saved time.Time `json:"saved"`
	// Previous is the digest of the login that it replaced.
	Previous string `json:"previous"`
	// Mirrored is the digest of what each home was last known to hold. Anything else there is the agent's doing.
	Mirrored map[string]string `json:"mirrored"`
}

func digest(content string) string {
	if content == "" {
		return ""
	}
	return paths.Digest(content)
}

func (r *record) digest() string { return digest(string(r.Content)) }

func (r *record) replace(found loginCopy) {
	r.Previous, r.Content = r.digest(), []byte(found.content)
	// A time in the future would win over every later login.
	if now := time.Now(); found.saved.After(now) {
		found.saved = now
	}
	if found.saved.After(r.Saved) {
		r.Saved = found.saved
	}
}

func (l *Login) recordPath(file loginFile) string {
	return filepath.Join(l.Dir, paths.Digest(file.name)+".json")
}

// load takes a record that cannot be read for an empty one, which the mirrors then fill.
func (l *Login) load(file loginFile) *record {
	r := &record{}
	if jsonfile.Read(l.recordPath(file), r) != nil || r.Mirrored == nil {
		return &record{Mirrored: map[string]string{}}
	}
	return r
}

// phase is how far the run is.
type phase int

const (
	// starting gives the run's home the login if it has none.
	starting phase = iota
	// running leaves a home without one, since the agent may be between two steps.
	running
	// ending takes that for a logout.
	ending
)

// collect takes what is new in the given homes into r, and returns the homes that lack its login. It writes nothing.
func (l *Login) collect(file loginFile, r *record, homes []string, now phase) (behind []string) {
	copies := map[string]loginCopy{}
	for _, name := range homes {
		home, err := os.OpenRoot(filepath.Join(l.base, name))
		if err != nil {
			delete(r.Mirrored, name)
			continue
		}
		copies[name] = file.read(home)
		_ = home.Close()
		if l.isNews(r, copies[name], r.Mirrored[name], now == ending && name == l.own) {
			r.replace(copies[name])
		}
	}
	for name, found := range copies {
		wasCurrent := r.Mirrored[name] == r.digest()
		switch {
		case found.isDamaged && (!file.isMain || len(r.Content) == 0):
		case !found.isDamaged && found.content == string(r.Content):
			r.setMirrored(name)
		case found.content != "" || !wasCurrent || now == starting && name == l.own:
			behind = append(behind, name)
		}
	}
	return behind
}

// setMirrored notes that a home holds the login. While there is none, there is nothing to note.
func (r *record) setMirrored(home string) {
	if _, known := r.Mirrored[home]; known || len(r.Content) > 0 {
		r.Mirrored[home] = r.digest()
	}
}

// isNews decides whether what a home holds replaces the login. mirrored is what that home held before.
func (l *Login) isNews(r *record, found loginCopy, mirrored string, mayLogOut bool) bool {
	declared, wasCurrent := l.vendor.Login, mirrored == r.digest()
	switch {
	case found.isDamaged || digest(found.content) == mirrored || found.content == string(r.Content):
		return false
	case found.content == "":
		return mayLogOut && wasCurrent
	case declared.Rejected != "" && strings.Contains(found.content, declared.Rejected):
		return false // another project may have been first to refresh it
	case digest(found.content) == r.Previous && expiry(found.content, declared.Expires).Before(expiry(string(r.Content), declared.Expires)):
		return false // the agent saved something else in the file, along with the login that it had read before
	}
	return wasCurrent || !found.saved.Before(r.Saved)
}

// inUse lists the homes in which the login may have changed.
func (l *Login) inUse() []string {
	homes := []string{l.old, l.own}
	for _, run := range l.runs() {
		if !slices.Contains(homes, run.home) {
			homes = append(homes, run.home)
		}
	}
	return homes
}

// current is the content of the main file, as a run would get it now.
func (l *Login) current() string {
	file := l.files()[0]
	r := l.load(file)
	l.collect(file, r, l.inUse(), running)
	return string(r.Content)
}

// SignedIn reports whether there is a login. It writes nothing.
func (l *Login) SignedIn() bool { return l.vendor.Login.IsIn(l.current()) }

// sync brings the login and its mirrors into step. If they are, it only reads.
func (l *Login) sync(ctx context.Context, files []loginFile, now phase) (err error) {
	homes := l.inUse()
	for _, file := range files {
		r := l.load(file)
		before, mirrored := r.digest(), maps.Clone(r.Mirrored)
		if behind := l.collect(file, r, homes, now); len(behind) > 0 || r.digest() != before || !maps.Equal(r.Mirrored, mirrored) {
			err = errors.Join(err, l.update(ctx, file, homes, now))
		}
	}
	return err
}

// update stores a change, and writes it to every home, so that no spent token is left anywhere.
func (l *Login) update(ctx context.Context, file loginFile, inUse []string, now phase) error {
	if err := os.MkdirAll(l.Dir, 0o700); err != nil {
		return err
	}
	unlock, err := cache.Lock(ctx, l.Dir, func(string) {})
	if err != nil {
		return err
	}
	defer unlock()
	r := l.load(file)
	before := r.digest()
	behind := l.collect(file, r, inUse, now)
	if r.digest() == before {
		err = l.mirror(file, r, behind)
		return errors.Join(err, jsonfile.WriteUnsynced(l.recordPath(file), r))
	}
	if err := jsonfile.Write(l.recordPath(file), r); err != nil {
		return err
	}
	// The homes in use come first, since their agents may be about to refresh.
	err = l.mirror(file, r, behind)
	err = errors.Join(err, l.mirror(file, r, l.collect(file, r, slices.Collect(maps.Keys(r.Mirrored)), running)))
	return errors.Join(err, jsonfile.Write(l.recordPath(file), r))
}

// mirror writes the login to homes. Only the run's own can fail it: any other catches up when it is next used.
func (l *Login) mirror(file loginFile, r *record, homes []string) (ownErr error) {
	for _, name := range homes {
		home, err := os.OpenRoot(filepath.Join(l.base, name))
		if err == nil {
			err = errors.Join(file.write(home, string(r.Content)), home.Close())
		}
		if err == nil {
			r.setMirrored(name)
		} else if name == l.own {
			ownErr = err
		}
	}
	return ownErr
}
