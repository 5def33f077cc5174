package merge

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/agent-container/agent-container/internal/changes"
)

func BenchmarkApply(b *testing.B) {
	for _, c := range []struct{ files, size int64 }{{10_000, 100}, {1, 1 << 30}} {
		b.Run(fmt.Sprint(c.files, "x", c.size), func(b *testing.B) {
			w := newWorld(b, nil, nil)
			set, err := changes.NewSetWriter(w.root + "/sets/0")
			check(b, err)
			random, list := rand.NewChaCha8([32]byte{}), make([]changes.Change, c.files)
			for i := range list {
				list[i].Path = fmt.Sprintf("out/%d/%d", i/100, i)
				list[i].After, err = set.Store(0o644, io.LimitReader(random, c.size))
				check(b, err)
			}
			check(b, set.Commit(list, nil))
			check(b, set.Close())
			for b.Loop() {
				w.apply()
				b.StopTimer()
				check(b, os.RemoveAll(w.path("out")))
				b.StartTimer()
			}
		})
	}
}
