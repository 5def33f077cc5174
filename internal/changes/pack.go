package changes

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

const packPrefix = "pack-"

// pack is a sparse file of contents, one after another. Nothing that a manifest names is ever overwritten.
type pack struct {
	name  string
	file  *os.File
	index map[Hash]extent
	// end is the length, and stored is the part of it that is not holes. Both include unused contents.
	end, stored int64
}

// extent is where a content lies in a pack.
type extent struct{ offset, size, stored int64 }

// createPack never reuses a name, so a cached manifest cannot lead to another pack's bytes.
func createPack(dir string) (*pack, error) {
	name := packPrefix + rand.Text()
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	return &pack{name: name, file: file, index: map[Hash]extent{}}, err
}

func (p *pack) open(dir string, flag int) error {
	file, err := os.OpenFile(filepath.Join(dir, p.name), flag, 0)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err == nil && info.Size() < p.end {
		err = fmt.Errorf("%s: %w: it is cut short", file.Name(), ErrDamaged)
	}
	if err != nil {
		_ = file.Close()
		return err
	}
	p.file = file
	return nil
}

func (p *pack) section(at extent) *io.SectionReader {
	return io.NewSectionReader(p.file, at.offset, at.size)
}

// add takes in a content that was just written at the end.
func (p *pack) add(hash Hash, at extent) {
	p.index[hash] = at
	p.end += at.size
	p.stored += at.stored
}

// wasteful reports whether more than a third of the pack is unused.
func (p *pack) wasteful() bool {
	const slack = 1 << 20
	var size, stored int64
	for _, at := range p.index {
		size += at.size
		stored += at.stored
	}
	return p.stored > stored+stored/2+slack || p.end > 4*size+slack
}

// compact writes the used contents to a new pack.
func (p *pack) compact(dir string) (*pack, error) {
	fresh, err := createPack(dir)
	if err != nil {
		return nil, err
	}
	for hash, old := range p.index {
		var at extent
		if at, err = writeSparse(fresh.file, fresh.end, p.section(old)); err != nil {
			break
		}
		fresh.add(hash, at)
	}
	if err == nil {
		err = fresh.file.Sync()
	}
	if err != nil {
		fresh.remove()
		return nil, err
	}
	return fresh, nil
}

// remove may fail: the next writer removes every pack that the manifest does not name.
func (p *pack) remove() {
	_ = p.file.Close()
	_ = os.Remove(p.file.Name())
}
