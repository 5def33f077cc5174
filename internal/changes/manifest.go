package changes

import (
	"encoding/gob"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// A manifest is a header and then its lists in chunks, so that neither side holds a second copy of a long list.
const (
	manifestName   = "manifest"
	manifestFormat = "agent-container change set 1"
	chunkLength    = 1024
)

type manifestHeader struct {
	Pack                       string
	End, Stored                int64
	Contents, Changes, LeftOut int
}

type manifestContent struct {
	Hash                 Hash
	Offset, Size, Stored int64
}

// MarshalBinary keeps gob from writing a hash as 32 numbers.
func (h Hash) MarshalBinary() ([]byte, error) { return h[:], nil }

// UnmarshalBinary undoes MarshalBinary.
func (h *Hash) UnmarshalBinary(data []byte) error {
	if copy(h[:], data) != len(h) {
		return ErrDamaged
	}
	return nil
}

func encodeManifest(encoder *gob.Encoder, set *Set) (err error) {
	encode := func(value any) {
		if err == nil {
			err = encoder.Encode(value)
		}
	}
	p := set.pack
	encode(manifestHeader{p.name, p.end, p.stored, len(p.index), len(set.Changes), len(set.LeftOut)})
	var contents []manifestContent
	left := len(p.index)
	for hash, at := range p.index {
		contents = append(contents, manifestContent{hash, at.offset, at.size, at.stored})
		left--
		if len(contents) == chunkLength || left == 0 {
			encode(contents)
			contents = contents[:0]
		}
	}
	for chunk := range slices.Chunk(set.Changes, chunkLength) {
		encode(chunk)
	}
	for chunk := range slices.Chunk(set.LeftOut, chunkLength) {
		encode(chunk)
	}
	return err
}

// readManifest returns a set whose pack is not open yet.
func readManifest(dir string, withChanges bool) (set *Set, err error) {
	err = ReadChecked(filepath.Join(dir, manifestName), manifestFormat, func(decoder *gob.Decoder) (err error) {
		set, err = decodeManifest(decoder, withChanges)
		return err
	})
	return set, err
}

func decodeManifest(decoder *gob.Decoder, withChanges bool) (*Set, error) {
	var header manifestHeader
	if err := decoder.Decode(&header); err != nil {
		return nil, err
	}
	set := &Set{pack: &pack{name: filepath.Base(header.Pack), end: header.End, stored: header.Stored, index: make(map[Hash]extent, header.Contents)}}
	err := decodeList(decoder, header.Contents, func(c manifestContent) { set.pack.index[c.Hash] = extent{c.Offset, c.Size, c.Stored} })
	if err != nil || !withChanges {
		return set, err
	}
	set.Changes = slices.Grow(set.Changes, header.Changes)
	if err := decodeList(decoder, header.Changes, func(c Change) { set.Changes = append(set.Changes, c) }); err != nil {
		return nil, err
	}
	if err := decodeList(decoder, header.LeftOut, func(l LeftOut) { set.LeftOut = append(set.LeftOut, l) }); err != nil {
		return nil, err
	}
	return set, checkPaths(set.Changes)
}

func decodeList[T any](decoder *gob.Decoder, length int, add func(T)) error {
	for length > 0 {
		var chunk []T
		if err := decoder.Decode(&chunk); err != nil {
			return err
		}
		for _, item := range chunk {
			add(item)
		}
		length -= len(chunk)
	}
	return nil
}

// checkPaths lets every reader rely on paths that are sorted, distinct and inside the tree.
func checkPaths(changes []Change) error {
	previous := ""
	for _, c := range changes {
		if c.Path <= previous || c.Path == "." || c.Path != filepath.Clean(c.Path) || !filepath.IsLocal(c.Path) || strings.Contains(c.Path, "\x00") {
			return fmt.Errorf("the path %q is repeated, or is not a clean relative path", c.Path)
		}
		previous = c.Path
	}
	return nil
}
