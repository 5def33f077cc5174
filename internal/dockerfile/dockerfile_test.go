package dockerfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
		t.Fatal(err)
	}
}

func newContext(t *testing.T) string {
	dir := t.TempDir() + "/context"
	for _, name := range []string{"a.txt", "b c", "src/x", "src/y.key", ".git/config", "../outside"} {
		write(t, filepath.Join(dir, name), "1")
	}
	if err := errors.Join(os.Symlink("src/x", dir+"/in"), os.Symlink("../outside", dir+"/out")); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestBuildGetsOnlyWhatItNames(t *testing.T) {
	dir := newContext(t)
	for _, c := range []struct{ text, ignore, want string }{
		{text: "FROM x\nRUN echo COPY a.txt /\n# COPY a.txt /\nCOPY --from=y src /\nADD https://example.org/a.txt /"},
		{text: "\ufeffcopy --chown=1 \\\r\n# note\r\n\r\n  *.txt ./src/ /d/\r\n", want: "a.txt,src,src/x,src/y.key"},
		{text: `COPY ["b c", "/d"]`, want: "b c"},
		{text: "COPY ${NAME}.txt /", want: "a.txt"},
		{text: "COPY in out ../outside absent .git/config /", want: "in,src/x"},
		{text: "RUN --mount=type=cache,target=/c --mount=type=bind,source=src/x,target=/x true", want: "src/x"},
		{text: "COPY . /", ignore: "\ufeff# note\r\n.dockerignore\r\n/Dockerfile \r\n\r\n**.key\r\n?n\r\n", want: "a.txt,b c,out,src,src/x"},
		{text: "RUN --mount=target=/all true", ignore: "*\n!src/x", want: "src/x"},
	} {
		write(t, dir+"/Dockerfile", c.text)
		write(t, dir+"/.dockerignore", c.ignore)
		build, err := Read(dir + "/Dockerfile")
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(build.Files, ","); got != c.want {
			t.Errorf("%q gets %s, want %s", c.text, got, c.want)
		}
	}
}

func TestFileThatChangesAfterReadingIsNotBuilt(t *testing.T) {
	dir := newContext(t)
	write(t, dir+"/Dockerfile", "COPY src /")
	build, err := Read(dir + "/Dockerfile")
	write(t, dir+"/a.txt", "2")
	if err := errors.Join(err, build.WriteArchive(io.Discard)); err != nil {
		t.Fatal(err)
	}
	if write(t, dir+"/src/x", "2"); build.WriteArchive(io.Discard) == nil {
		t.Error("the changed file was archived")
	}
}
