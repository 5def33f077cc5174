package workcopy

import (
	"runtime/debug"
	"sync"
)

var collector struct {
	sync.Mutex
	users, usual int
}

// saveMemory makes the garbage collector run sooner, until the result is called. By default it
// lets the heap double, and a large project's lists count against the memory of the user's job.
func saveMemory() (restore func()) {
	collector.Lock()
	defer collector.Unlock()
	if collector.users == 0 {
		collector.usual = debug.SetGCPercent(25)
	}
	collector.users++
	return func() {
		collector.Lock()
		defer collector.Unlock()
		collector.users--
		if collector.users == 0 {
			debug.SetGCPercent(collector.usual)
		}
	}
}
