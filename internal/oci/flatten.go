package oci

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// ErrIrregular means that the layers can be merged correctly only by unpacking them in order.
var ErrIrregular = errors.New("the image cannot be streamed")

// Visitor receives one entry of a layer.
type Visitor func(header *tar.Header, content io.Reader) error

// Layer visits its entries in order. It may be called again.
type Layer func(visit Visitor) error

// Extras are added where the image has nothing of that name.
type Extras struct {
	Dirs  []string
	Files map[string]string
}

// Write writes a filesystem that holds only the extras.
func (e Extras) Write(out io.Writer) error { return flatten(out, nil, e) }

// node is what the layers read so far say about one path. Layers are counted from 1; 0 is "none".
type node struct {
	written int32 // the layer whose entry was written
	implied int32 // a layer that has entries below this path
	deleted int32 // the highest layer that removes or replaces what is under it
	opaque  int32 // the highest layer that hides lower layers' children
	isDir   bool
}

// link is a hard link that must wait for its target.
type link struct {
	name, target string
	layer        int32
}

// flattener reads layers from the top down, so that the first entry of a name is
// final and can be written at once.
type flattener struct {
	out    *tar.Writer
	buffer []byte
	nodes  map[string]node
	links  []link
}

func flatten(out io.Writer, layers []Layer, extras Extras) error {
	buffered := bufio.NewWriterSize(out, 256<<10)
	f := &flattener{out: tar.NewWriter(buffered), buffer: make([]byte, 256<<10), nodes: map[string]node{}}
	for index, layer := range slices.Backward(layers) {
		if err := layer(func(header *tar.Header, content io.Reader) error { return f.visit(int32(index+1), header, content) }); err != nil {
			return err
		}
	}
	if err := f.finishLinks(layers); err != nil {
		return err
	}
	return errors.Join(f.addExtras(extras), f.out.Close(), buffered.Flush())
}

// clean also keeps a name from leading out of the root, and mksquashfs refuses "./".
func clean(name string) string { return path.Clean("/" + name)[1:] }

func parent(name string) string { return name[:max(0, strings.LastIndexByte(name, '/'))] }

func (f *flattener) visit(layer int32, header *tar.Header, content io.Reader) error {
	name := clean(header.Name)
	dir, base := parent(name), path.Base(name)
	if name == "" || header.Typeflag == tar.TypeXGlobalHeader || f.hidden(dir, layer) {
		return nil
	}
	f.imply(dir, layer)
	if base == opaqueMarker {
		n := f.nodes[dir]
		n.opaque = max(n.opaque, layer)
		f.nodes[dir] = n
		return nil
	}
	if removed, ok := strings.CutPrefix(base, whiteoutPrefix); ok {
		n := f.nodes[path.Join(dir, removed)]
		n.deleted = max(n.deleted, layer)
		f.nodes[path.Join(dir, removed)] = n
		return nil
	}

	n, isDir := f.nodes[name], header.Typeflag == tar.TypeDir
	switch {
	case n.deleted > layer:
		return nil
	case n.written == layer && (!isDir || !n.isDir):
		return fmt.Errorf("%w: one layer holds %s twice", ErrIrregular, name)
	case n.written == 0 && n.implied != 0 && !isDir:
		return fmt.Errorf("%w: a layer writes through the link %s", ErrIrregular, name)
	}
	first := n.written == 0
	if first {
		n.written, n.isDir = layer, isDir
	}
	if !isDir {
		n.deleted = layer // it replaces any directory below, even if it is replaced in turn
	}
	f.nodes[name] = n
	switch {
	case !first:
		return nil
	case header.Typeflag == tar.TypeLink:
		f.links = append(f.links, link{name: name, target: clean(header.Linkname), layer: layer})
		return nil
	}
	return f.write(name, header, content)
}

// hidden reports whether a layer above hides what layer has in dir.
func (f *flattener) hidden(dir string, layer int32) bool {
	for ; ; dir = parent(dir) {
		if n := f.nodes[dir]; n.deleted > layer || n.opaque > layer {
			return true
		}
		if dir == "" {
			return false
		}
	}
}

func (f *flattener) imply(dir string, layer int32) {
	for ; dir != "" && f.nodes[dir].implied == 0; dir = parent(dir) {
		n := f.nodes[dir]
		n.implied = layer
		f.nodes[dir] = n
	}
}

func (f *flattener) write(name string, from *tar.Header, content io.Reader) error {
	header := &tar.Header{
		Typeflag: from.Typeflag, Name: name, Linkname: from.Linkname, Mode: from.Mode & 0o7777,
		ModTime: time.Unix(max(0, from.ModTime.Unix()), 0), Format: tar.FormatGNU,
	}
	switch from.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		header.Typeflag, header.Size = tar.TypeReg, from.Size
	case tar.TypeChar, tar.TypeBlock:
		header.Typeflag = tar.TypeReg // as an unprivileged engine unpacks them
	}
	if err := f.out.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	_, err := io.CopyBuffer(f.out, content, f.buffer)
	return err
}

func (f *flattener) writeLink(name, target string) error {
	return f.write(name, &tar.Header{Typeflag: tar.TypeLink, Linkname: target}, nil)
}

// finishLinks writes the hard links. One whose target a later layer replaced or
// removed keeps the old content, which takes a second reading of the layers.
func (f *flattener) finishLinks(layers []Layer) error {
	isLink := map[string]bool{}
	for _, l := range f.links {
		isLink[l.name] = true
	}
	orphans := map[string][]link{}
	for _, l := range f.links {
		if n := f.nodes[l.target]; n.written == 0 || n.written > l.layer || n.isDir || isLink[l.target] {
			orphans[l.target] = append(orphans[l.target], l)
		} else if err := f.writeLink(l.name, l.target); err != nil {
			return err
		}
	}
	for index := len(layers) - 1; index >= 0 && len(orphans) > 0; index-- {
		err := layers[index](func(header *tar.Header, content io.Reader) error {
			return f.adopt(orphans, int32(index+1), header, content)
		})
		if err != nil {
			return err
		}
	}
	for target := range orphans {
		return fmt.Errorf("%w: a hard link leads to the missing %s", ErrIrregular, target)
	}
	return nil
}

func (f *flattener) adopt(orphans map[string][]link, layer int32, header *tar.Header, content io.Reader) error {
	target, holder := clean(header.Name), ""
	var waiting []link
	for _, l := range orphans[target] {
		var err error
		switch {
		case l.layer < layer:
			waiting = append(waiting, l)
		case header.Typeflag == tar.TypeLink || header.Typeflag == tar.TypeDir:
			err = fmt.Errorf("%w: %s is a hard link to a link", ErrIrregular, l.name)
		case holder == "":
			holder, err = l.name, f.write(l.name, header, content)
		default:
			err = f.writeLink(l.name, holder)
		}
		if err != nil {
			return err
		}
	}
	if orphans[target] = waiting; waiting == nil {
		delete(orphans, target)
	}
	return nil
}

// addExtras also gives a mode to the directories that no layer declares.
func (f *flattener) addExtras(extras Extras) error {
	var problems []error
	add := func(name string, kind byte, mode int64, content string) {
		for dir := name; dir != ""; dir = parent(dir) {
			if n := f.nodes[dir]; n.written != 0 && (dir == name || !n.isDir) {
				return
			}
		}
		f.imply(parent(name), 1)
		f.nodes[name] = node{written: 1, isDir: kind == tar.TypeDir}
		problems = append(problems, f.write(name, &tar.Header{Typeflag: kind, Mode: mode, Size: int64(len(content))}, strings.NewReader(content)))
	}
	for _, name := range slices.Sorted(maps.Keys(extras.Files)) {
		add(name, tar.TypeReg, 0o644, extras.Files[name])
	}
	dirs := slices.Clone(extras.Dirs)
	for name, n := range f.nodes {
		if n.written == 0 && n.implied != 0 {
			dirs = append(dirs, name)
		}
	}
	for _, name := range slices.Sorted(slices.Values(dirs)) {
		add(name, tar.TypeDir, 0o775, "") // as Apptainer makes them
	}
	return errors.Join(problems...)
}
