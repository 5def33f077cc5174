package hostgit

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/agent-container/agent-container/internal/paths"
)

// Objects is a repository's object directory.
type Objects struct {
	Dir    string
	SHA256 bool
}

// ObjectsOf returns those of the repository at common, given its settings.
func ObjectsOf(common string, settings []Setting) Objects {
	return Objects{Dir: filepath.Join(common, "objects"), SHA256: Last(settings, "extensions.objectformat") == "sha256"}
}

// IDLength is the number of bytes in an object's id.
func (o Objects) IDLength() int {
	if o.SHA256 {
		return sha256.Size
	}
	return sha1.Size
}

// NewBlobHash returns a hash that gives a blob's id once its content is written.
func (o Objects) NewBlobHash(size int64) hash.Hash {
	sum := o.newHash()
	fmt.Fprintf(sum, "blob %d\x00", size)
	return sum
}

func (o Objects) newHash() hash.Hash {
	if o.SHA256 {
		return sha256.New()
	}
	return sha1.New()
}

// overObjects prepares git in an empty repository that borrows the objects. With no config, it has nothing
// to run or fetch from. The repository stays in CacheDir, which must be out of every agent's reach.
func (g Git) overObjects(ctx context.Context, objects Objects, args ...string) (*exec.Cmd, error) {
	dir, config := filepath.Join(g.CacheDir, "sha1.git"), "[core]\nbare = true\nbigFileThreshold = 8m\n"
	if objects.SHA256 {
		dir, config = filepath.Join(g.CacheDir, "sha256.git"), config+"repositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n"
	}
	if head := filepath.Join(dir, "HEAD"); !paths.Exists(head) {
		inDir := renameio.WithTempDir(dir)
		err := cmp.Or(os.MkdirAll(filepath.Join(dir, "refs"), 0o700), renameio.WriteFile(filepath.Join(dir, "config"), []byte(config), 0o600, inDir))
		if err == nil {
			err = renameio.WriteFile(head, []byte("ref: refs/heads/main\n"), 0o600, inDir)
		}
		if err != nil {
			return nil, err
		}
	}
	cmd := g.Unconfigured(ctx, dir, args...)
	cmd.Env = append(cmd.Env, "GIT_OBJECT_DIRECTORY="+objects.Dir)
	return cmd, nil
}

// Unconfigured prepares git with no settings but those in gitDir.
func (g Git) Unconfigured(ctx context.Context, gitDir string, args ...string) *exec.Cmd {
	cmd := g.Programs.Command(ctx, "git", args...)
	cmd.Dir, cmd.WaitDelay = "/", time.Second
	cmd.Env = []string{"GIT_DIR=" + gitDir, "GIT_CONFIG_NOSYSTEM=1", "PATH=" + g.Programs.Getenv("PATH"), "LD_LIBRARY_PATH=" + g.Programs.Getenv("LD_LIBRARY_PATH")}
	return cmd
}

// Staged lists the paths whose content is in a repository's index and not in its last commit.
func (g Git) Staged(ctx context.Context, gitDir string, objects Objects) ([]string, error) {
	head, err := g.Head(gitDir)
	if err != nil {
		return nil, err
	}
	args := []string{"diff-index", "--cached", "--name-only", "--no-renames", "--ignore-submodules", "-z", head, "--"}
	if head == "" {
		args = []string{"ls-files", "-z"}
	}
	cmd, err := g.overObjects(ctx, objects, args...)
	if err != nil {
		return nil, err
	}
	cmd.Env = append(cmd.Env, "GIT_INDEX_FILE="+filepath.Join(gitDir, "index"))
	output, err := cmd.Output()
	return strings.FieldsFunc(string(output), func(r rune) bool { return r == 0 }), err
}

// ErrNoBlob means that a repository does not have a blob, or has something else under its id.
var ErrNoBlob = errors.New("git no longer has it")

// Blobs reads many blobs through one git process, as they are stored. It is not safe for concurrent use.
type Blobs struct {
	objects Objects
	timeout time.Duration
	ask     io.Writer
	pipe    *os.File
	answers *bufio.Reader
	// Close ends the process.
	Close func()
}

// OpenBlobs starts git.
func (g Git) OpenBlobs(ctx context.Context, objects Objects) (*Blobs, error) {
	cmd, err := g.overObjects(ctx, objects, "cat-file", "--batch")
	if err != nil {
		return nil, err
	}
	b := &Blobs{objects: objects, timeout: cmp.Or(g.Timeout, 20*time.Second)}
	ask, askErr := cmd.StdinPipe()
	answers, answerErr := cmd.StdoutPipe()
	if err = cmp.Or(askErr, answerErr); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	b.ask, b.pipe, b.answers = ask, answers.(*os.File), bufio.NewReaderSize(answers, 1<<16)
	b.Close = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	return b, nil
}

// Read calls use with a blob. Only a nil result says that the content was right. After an error
// that is not ErrNoBlob, the process is of no more use.
func (b *Blobs) Read(id []byte, use func(size int64, content io.Reader)) error {
	_ = b.pipe.SetReadDeadline(time.Now().Add(b.timeout)) // an object may be a named pipe
	if _, err := fmt.Fprintf(b.ask, "%x\n", id); err != nil {
		return err
	}
	header, err := b.answers.ReadString('\n')
	if err != nil {
		return err
	}
	var name, kind string
	var size int64
	if n, _ := fmt.Sscan(header, &name, &kind, &size); n != 3 {
		return ErrNoBlob
	}
	const slowestRate = 1e6 // bytes a second
	_ = b.pipe.SetReadDeadline(time.Now().Add(b.timeout + time.Duration(size/slowestRate)*time.Second))
	sum := b.objects.NewBlobHash(size)
	content := io.TeeReader(io.LimitReader(b.answers, size), sum)
	use(size, content)
	if _, err := io.Copy(io.Discard, content); err != nil {
		return err
	}
	if _, err := b.answers.Discard(1); err != nil {
		return err
	}
	if !bytes.Equal(sum.Sum(nil), id) { // git itself does not check
		return ErrNoBlob
	}
	return nil
}
