package plan

import (
	"fmt"
	"testing"

	"github.com/agent-container/agent-container/config"
)

func BenchmarkPlan(b *testing.B) {
	for _, count := range []int{1, MaxListed} {
		b.Run(fmt.Sprint(count, " directories"), func(b *testing.B) {
			flags := config.Settings{Agent: "claude", RWDirs: config.List{"."}, Hide: config.List{".env"}}
			names := []string{"home/project/.git/hooks/", "home/project/.envrc", "home/project/.env"}
			for i := 1; i < count; i++ {
				names = append(names, fmt.Sprintf("data/%d/", i))
				flags.RWDirs = append(flags.RWDirs, fmt.Sprint("../../data/", i))
			}
			f := newFixture(b, names...)
			for b.Loop() {
				if _, err := f.plan(flags, Task{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
