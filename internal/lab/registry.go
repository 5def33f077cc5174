package lab

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/gzip"

	"github.com/agent-container/agent-container/internal/paths"
)

// Registry is the loopback registry.
var Registry = sync.OnceValue(func() *Server {
	blobs := filepath.Join(Root, "registry")
	_ = os.MkdirAll(blobs, 0o700)
	s := &Server{Handler: registry.New(registry.Logger(log.New(io.Discard, "", 0)), registry.WithBlobHandler(registry.NewDiskBlobHandler(blobs)))}
	s.Address = strings.TrimPrefix(httptest.NewServer(s.Handler).URL, "http://")
	return s
})

// Server is a registry.
type Server struct {
	Address string
	Handler http.Handler
}

// Front serves the registry at another address, through a test's own handler, and returns ref as seen there.
func (s *Server) Front(tb testing.TB, ref string, intercept func(w http.ResponseWriter, r *http.Request, next http.Handler)) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { intercept(w, r, s.Handler) }))
	tb.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return strings.Replace(ref, s.Address, strings.TrimPrefix(server.URL, "http://"), 1)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Assemble makes an image for an architecture.
func Assemble(arch string, layers ...v1.Layer) v1.Image {
	config := &v1.ConfigFile{OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Env: []string{
		"PATH=/opt/node/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "FROM_IMAGE=it's $(here)",
	}}}
	return must(mutate.AppendLayers(must(mutate.ConfigFile(empty.Image, config)), layers...))
}

// Publish pushes an image or an index, and returns its reference.
func Publish(tag string, image remote.Taggable) string {
	ref := Registry().Address + "/" + tag
	return must(ref, remote.Push(must(name.ParseReference(ref)), image))
}

// Push publishes layers as an image for this host.
func Push(tag string, layers ...v1.Layer) string {
	return Publish(tag, Assemble(runtime.GOARCH, layers...))
}

var builtLayers, pushed sync.Map

// BuiltLayer is one of the layers that scripts/lab/images.sh makes.
func BuiltLayer(tb testing.TB, name string) v1.Layer {
	path := File(tb, "layers/"+name+".tar.gz")
	once, _ := builtLayers.LoadOrStore(name, sync.OnceValue(func() v1.Layer { return must(tarball.LayerFromFile(path)) }))
	return once.(func() v1.Layer)()
}

// Image is the image made of the named built layers.
func Image(tb testing.TB, names ...string) string {
	var layers []v1.Layer
	for _, name := range names {
		layers = append(layers, BuiltLayer(tb, name))
	}
	tag := "lab:" + strings.Join(names, "-")
	once, _ := pushed.LoadOrStore(tag, sync.OnceValue(func() string { return Push(tag, layers...) }))
	return once.(func() string)()
}

// DefaultImage is Debian with Node, or the host image where that is missing or could not be mounted.
func DefaultImage(tb testing.TB, engine string) string {
	if os.Getenv("LAB_HOST_IMAGE") == engine || os.Getenv("CI") != "true" && (!HaveFUSE() && engine == "apptainer" || !paths.Exists(os.Getenv("LAB")+"/layers/node.tar.gz")) {
		return "host"
	}
	return Image(tb, "base", "node")
}

// Entry is a member of a layer. With no Type it is a file.
type Entry struct {
	Name, Content, Link string
	Type                byte
	Mode                int64
}

// Tar packs entries.
func Tar(entries ...Entry) []byte {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, e := range entries {
		header := &tar.Header{Name: e.Name, Typeflag: max(e.Type, tar.TypeReg), Linkname: e.Link, Size: int64(len(e.Content)), Mode: e.Mode}
		if e.Mode == 0 {
			header.Mode = 0o755
		}
		must(0, writer.WriteHeader(header))
		must(io.WriteString(writer, e.Content))
	}
	must(0, writer.Close())
	return archive.Bytes()
}

// Layer makes a layer of a tar archive.
func Layer(archive []byte, options ...tarball.LayerOption) v1.Layer {
	return must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }, options...))
}

// Variant is a built layer under another directory, with every byte changed so that no file is a duplicate.
func Variant(tb testing.TB, name string, n byte) v1.Layer {
	path, prefix := filepath.Join(tb.TempDir(), "layer"), fmt.Sprint("copy", n, "/")
	out := must(os.Create(path))
	packed := must(gzip.NewWriterLevel(out, gzip.DefaultCompression))
	writer, reader := tar.NewWriter(packed), tar.NewReader(must(BuiltLayer(tb, name).Uncompressed()))
	for header, err := reader.Next(); err == nil; header, err = reader.Next() {
		header.Name, header.Format = prefix+header.Name, tar.FormatUnknown
		if header.Typeflag == tar.TypeLink {
			header.Linkname = prefix + header.Linkname
		}
		content := must(io.ReadAll(reader))
		for i := range content {
			content[i] += n
		}
		must(0, writer.WriteHeader(header))
		must(writer.Write(content))
	}
	must(0, errors.Join(writer.Close(), packed.Close(), out.Close()))
	return must(tarball.LayerFromFile(path))
}
