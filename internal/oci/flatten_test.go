package oci

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "3000")
	os.Exit(m.Run())
}

const aDirectory = "/"

// tree is a filesystem: each name's content. It is the plain model, which unpacks layers in order.
type tree map[string]string

func (t tree) clear(dir string) {
	maps.DeleteFunc(t, func(name, _ string) bool { return strings.HasPrefix(name, dir+"/") })
}

type member struct {
	header  tar.Header
	content string
}

// drawLayer makes changes to t as a builder would, and returns them as a layer.
func drawLayer(rt *rapid.T, t tree, number int) (layer []member) {
	touched := map[string]bool{}
	names := rapid.SliceOfNDistinct(rapid.StringMatching(`[ab](/[ab](/[ab])?)?`), 1, 5, rapid.ID).Draw(rt, "names")
	for _, name := range slices.Sorted(slices.Values(names)) {
		if parent(name) != "" && t[parent(name)] != aDirectory {
			continue
		}
		add := func(kind byte, entry, link, content string) {
			layer = append(layer, member{tar.Header{Typeflag: kind, Name: "./" + entry, Linkname: link, Size: int64(len(content))}, content})
		}
		kind := rapid.SampledFrom([]string{"file", "dir", "dir", "opaque", "whiteout", "link"}).Draw(rt, "kind")
		if kind != "dir" {
			t.clear(name)
		}
		// A link's target must keep its content for the rest of the layer.
		targets := slices.DeleteFunc(slices.Sorted(maps.Keys(t)), func(target string) bool {
			return t[target] == aDirectory || !touched[target] && slices.ContainsFunc(names, func(n string) bool { return strings.HasPrefix(target+"/", n+"/") })
		})
		switch touched[name] = true; {
		case kind == "whiteout":
			delete(t, name)
			add(tar.TypeReg, path.Join(parent(name), whiteoutPrefix+path.Base(name)), "", "")
		case kind == "link" && len(targets) > 0:
			target := rapid.SampledFrom(targets).Draw(rt, "target")
			t[name] = t[target]
			add(tar.TypeLink, name, target, "")
		case kind == "dir" || kind == "opaque":
			t[name] = aDirectory
			if add(tar.TypeDir, name, "", ""); kind == "opaque" {
				add(tar.TypeReg, name+"/"+opaqueMarker, "", "")
			}
		default:
			t[name] = fmt.Sprint(name, number)
			add(tar.TypeReg, name, "", t[name])
		}
	}
	return layer
}

func TestFlattenEqualsUnpackingInOrder(t *testing.T) {
	streamed, total := 0, 0
	rapid.Check(t, func(rt *rapid.T) {
		want := tree{}
		var layers []Layer
		for number := range rapid.IntRange(1, 6).Draw(rt, "layers") {
			members := drawLayer(rt, want, number)
			layers = append(layers, func(visit Visitor) (err error) {
				for _, m := range members {
					err = errors.Join(err, visit(&m.header, strings.NewReader(m.content)))
				}
				return err
			})
		}
		var flat bytes.Buffer
		total++
		if err := flatten(&flat, layers, Extras{}); errors.Is(err, ErrIrregular) {
			return
		} else if err != nil {
			rt.Fatal(err)
		}
		streamed++
		got := tree{}
		_ = readTar(&flat, func(header *tar.Header, body io.Reader) error {
			content, _ := io.ReadAll(body)
			if _, twice := got[header.Name]; twice {
				rt.Fatalf("%s is written twice", header.Name)
			}
			got[header.Name] = map[byte]string{tar.TypeReg: string(content), tar.TypeDir: aDirectory, tar.TypeLink: got[header.Linkname]}[header.Typeflag]
			return nil
		})
		if !maps.Equal(got, want) {
			rt.Fatalf("got %v, want %v", got, want)
		}
	})
	if streamed < total*3/4 {
		t.Errorf("only %d of %d images were streamed", streamed, total)
	}
}
