package e2e

import (
	"archive/tar"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/sylabs/sif/v2/pkg/sif"

	"github.com/agent-container/agent-container/internal/lab"
)

func layer(entries ...lab.Entry) v1.Layer { return lab.Layer(lab.Tar(entries...)) }

func file(name, content string) lab.Entry {
	return lab.Entry{Name: name, Content: content, Mode: 0o644}
}
func dir(name string) lab.Entry { return lab.Entry{Name: name, Type: tar.TypeDir} }
func hardLink(name, to string) lab.Entry {
	return lab.Entry{Name: name, Type: tar.TypeLink, Link: to, Mode: 0o644}
}
func symlink(name, to string) lab.Entry {
	return lab.Entry{Name: name, Type: tar.TypeSymlink, Link: to}
}

// withSIFs returns a world for a test that runs SIF images. Apptainer's own way to unpack one needs a time zone.
func withSIFs(t *testing.T) *lab.World {
	w := on(t, "apptainer")
	lab.Need(t, lab.HaveFUSE() || w.Host("test -e /etc/localtime").Code == 0, "either /dev/fuse or /etc/localtime")
	return w
}

// rootOffset is where a SIF's filesystem starts.
func rootOffset(w *lab.World, path string) string {
	image, err := sif.LoadContainerFromPath(path, sif.OptLoadWithFlag(os.O_RDONLY))
	w.Must(err)
	root, err := image.GetDescriptor(sif.WithPartitionType(sif.PartPrimSys))
	w.Must(err)
	w.Must(image.UnloadContainer())
	return fmt.Sprint(root.Offset())
}

// contents lists the names, types, modes, links and contents below t in a SIF.
func contents(w *lab.World, path string) string {
	return w.Host(`cd "$(mktemp -d -p "$3")"; unsquashfs -q -n -o "$2" "$1" t >/dev/null; cd squashfs-root
		find t \( -type f -printf '%p %M %n\n' -exec md5sum {} \; \) -o -printf '%p %M %l\n' | sort`, path, rootOffset(w, path), w.Outside).OK().Stdout
}

func TestStreamedImageMatchesPull(t *testing.T) {
	t.Parallel()
	var many []v1.Layer
	for i := range 40 {
		many = append(many, layer(dir("t"), file(fmt.Sprint("t/", i), "own"), file("t/shared", fmt.Sprint(i)), file(fmt.Sprint("t/.wh.", i-3), "")))
	}
	for name, layers := range map[string][]v1.Layer{
		"whiteouts": {
			layer(dir("t"), file("t/gone", "1"), dir("t/d"), file("t/d/x", "2"), dir("t/back"), file("t/back/old", "3"), dir("t/tofile"), file("t/tofile/x", "4"), file("t/todir", "5")),
			layer(file("t/.wh.gone", ""), file("t/.wh.d", ""), file("t/.wh.back", ""), file("t/tofile", "6"), dir("t/todir"), file("t/todir/x", "7")),
			layer(dir("t/back"), file("t/back/new", "8"), dir("t/tofile"), file("t/tofile/y", "9")),
		},
		"opaque": {
			layer(dir("t"), dir("t/d"), file("t/d/old", "1"), dir("t/d/sub"), file("t/d/sub/old", "2")),
			layer(dir("t/d"), file("t/d/-before", "3"), file("t/d/.wh..wh..opq", ""), dir("t/d/sub"), file("t/d/sub/new", "4")),
			layer(file("t/d/later", "5")),
		},
		"hardlinks": {
			layer(dir("t"), file("t/a", "1"), hardLink("t/a2", "t/a"), file("t/b", "old"), hardLink("t/b2", "t/b"), hardLink("t/b3", "t/b"), file("t/c", "3"), file("t/d", "4")),
			layer(file("t/b", "new"), hardLink("t/c2", "t/c"), hardLink("t/d2", "t/d")),
			layer(file("t/.wh.d", "")),
		},
		"names": {
			layer(dir("./"), dir("./t/"), file("./t/a b", "1"), hardLink("./t/h", "./t/a b"), symlink("./t/s", "./../t//a b"), file("t/"+strings.Repeat("long", 60), "2"), file("t/é", "3")),
			layer(file("t/implied/deep/x", "4"), lab.Entry{Name: "t/sticky", Type: tar.TypeDir, Mode: 0o1777}, lab.Entry{Name: "t/private", Content: "5", Mode: 0o600}, lab.Entry{Name: "t/run", Content: "6"}),
		},
		"zstd":   {lab.Layer(lab.Tar(dir("t"), file("t/z", "1")), tarball.WithCompression("zstd"), tarball.WithMediaType(types.OCILayerZStd))},
		"forty":  many,
		"linked": {layer(dir("t"), dir("t/real"), symlink("t/lib", "real")), layer(file("t/lib/through", "1"))},
	} {
		t.Run(name, func(t *testing.T) {
			w := withSIFs(t)
			image := lab.Assemble(runtime.GOARCH, layers...)
			if name == "zstd" {
				image = mutate.ConfigMediaType(mutate.MediaType(image, types.OCIManifestSchema1), types.OCIConfigJSON)
			}
			ref := lab.Publish("shape:"+name, mutate.AppendManifests(empty.Index,
				mutate.IndexAddendum{Add: lab.Assemble("s390x", layer(file("t/wrong", ""))), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "s390x"}}},
				mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}}}))
			pull := w.Host(`apptainer -s pull --disable-cache --no-https "$1/pulled.sif" "docker://$2"`, w.Outside, ref)
			if name == "zstd" && strings.Contains(pull.Stderr, "mediatype") {
				t.Skip("this Apptainer cannot pull zstd layers, so there is nothing to compare with")
			}
			pull.OK()
			result := w.Run("exec", "--image", ref, "--", "/.agent-container/guest", "--version").OK()
			if strings.Contains(result.Stderr, "slower way") != (name == "linked") {
				t.Errorf("it took the wrong way: %s", result)
			}
			if ours, theirs := contents(w, sifOf(w, "--image", ref)), contents(w, w.Outside+"/pulled.sif"); ours != theirs || !strings.Contains(ours, "t/") {
				t.Errorf("ours:\n%s\napptainer pull:\n%s", ours, theirs)
			}
		})
	}
}

func TestStreamedImageUsesFastestCompression(t *testing.T) {
	w := withSIFs(t)
	ref := lab.Push("tiny:packed", layer(file("x", "")))
	expect := func(compression string) {
		path := sifOf(w, "--image", ref)
		w.Host(`unsquashfs -s -o "$2" "$1"`, path, rootOffset(w, path)).OK().Says("Compression " + compression)
	}
	if !regexp.MustCompile(`singularity|version 1\.[123]\.`).MatchString(planOf(w).EngineReason) {
		expect("zstd")
	}
	// An older engine on the same cache must not be given that image.
	w.Write(w.Outside+"/apptainer", "#!/bin/sh\n[ \"$1\" != --version ] || exec echo apptainer version 1.3.6\nPATH=${PATH#*:} exec apptainer \"$@\"\n")
	w.Setenv("PATH=" + w.Outside + ":" + w.Getenv("PATH"))
	expect("gzip")
}

func TestPullFallsBackWithOldTools(t *testing.T) {
	w := withSIFs(t)
	// The launcher looks beside the engine first; the engine finds the real one.
	w.Write(w.Outside+"/apptainer", "#!/bin/sh\nPATH=${PATH#*:} exec apptainer \"$@\"\n")
	w.Write(w.Outside+"/mksquashfs", "#!/bin/sh\necho invalid option -tar; exit 1\n")
	w.Setenv("PATH="+w.Outside+":"+w.Getenv("PATH"), "APPTAINER_CACHEDIR="+w.Home+"/unused")
	w.Run("exec", "--image", lab.Push("old:tools", layer(file("x", ""))), "--", "/.agent-container/guest", "--version").OK().Says("older than 4.5")
	w.ExpectNo(w.Home+"/unused", w.Home+"/.apptainer/cache")
}

func TestSuppliedSIFIsChecked(t *testing.T) {
	w := withSIFs(t)
	good := w.Read(sifOf(w, "--image", lab.Push("tiny:sif", layer(file("x", "")))))
	w.Write("good: a,b.sif", good)
	w.Run("exec", "--image", "good: a,b.sif", "--", "/.agent-container/guest", "--version").OK()
	w.Write("text.sif", strings.Repeat("not an image", 100))
	w.Write("short.sif", good[:len(good)-100])
	const archAt = 32 + 10 + 3 // after the launch script, the magic and the version
	w.Write("other.sif", good[:archAt]+"11"+good[archAt+2:])
	for name, cause := range map[string]string{"text": "not a SIF", "short": "cut short", "other": "built for s390x", "absent": "does not exist"} {
		w.Sh("true", "--image", name+".sif").Refused(cause)
	}
	w.Sh("true", "--image", lab.Publish("tiny:other", lab.Assemble("s390x", layer(file("x", ""))))).Refused("built for s390x")
}

func TestRegistryLoginAndUpdate(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		base, tag := lab.BuiltLayer(t, "base"), "private:"+w.Engine
		ref := lab.Registry().Front(t, lab.Push(tag, base, layer(file("v", "1"))), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if user, password, _ := r.BasicAuth(); user != "me" || password != "made-up" {
				w.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			next.ServeHTTP(w, r)
		})
		w.Setenv("AGENT_CONTAINER_IMAGE=" + ref)
		w.Sh("true").Refused("login")
		logins := map[string]string{"docker": "/.docker/config.json", "apptainer": "/.apptainer/docker-config.json"}[w.Engine]
		w.Write(w.Home+logins, `{"auths":{"`+filepath.Dir(ref)+`":{"auth":"bWU6bWFkZS11cA=="}}}`)
		w.Sh("cat /v").OK().Prints("1")
		lab.Push(tag, base, layer(file("v", "2")))
		w.Sh("cat /v").OK().Prints("1")
		w.Run("prepare", "--update").OK()
		w.Sh("cat /v").OK().Prints("2")
	})
}

func TestUpdateKeepsImageBuiltLocally(t *testing.T) {
	w := on(t, "docker")
	w.StandIn()
	ref := lab.Registry().Address + "/never:pushed"
	w.Host(`docker import "$1" "$2"`, lab.File(t, "layers/base.tar.gz"), ref).OK()
	w.Run("prepare", "--update", "--image", ref).OK()
	w.Sh("echo runs", "--image", ref).OK().Prints("runs\n")
}

func TestDefaultImageInstallsForImageWithoutNode(t *testing.T) {
	w := on(t, "apptainer")
	lab.Push("library/node:24-bookworm", lab.BuiltLayer(t, "base"), lab.BuiltLayer(t, "node"))
	w.Write(w.Home+"/.config/containers/registries.conf", "[[registry]]\nlocation = 'docker.io'\n[[registry.mirror]]\nlocation = '"+lab.Registry().Address+"'\n")
	w.Write(w.Home+"/.config/agent-container/vendors/tiny/agent.toml", "state = '.tiny'\n[install]\nneeds = ['npm']\nbinary = 'tiny'\nscript = 'cp /bin/echo $PREFIX/tiny'\n")
	w.Run("tiny", "--image", lab.Image(t, "base"), "--", "works").OK().Prints("works\n").Says("pulling node:24-bookworm")
}
