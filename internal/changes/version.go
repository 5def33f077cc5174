package changes

import (
	"crypto/sha256"
	"io"
	"io/fs"
)

// VersionOf reads a content to its end, and keeps nothing of it.
func VersionOf(mode fs.FileMode, content io.Reader) (*Version, error) {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	sum := sha256.New()
	size, err := io.CopyBuffer(sum, readerFunc(content.Read), buf[:]) // a file's WriteTo would make a buffer of its own
	return &Version{Mode: mode, Size: size, Hash: Hash(sum.Sum(nil))}, err
}

// Same reports whether two versions are equal, or both absent.
func Same(a, b *Version) bool { return a == b || a != nil && b != nil && *a == *b }
