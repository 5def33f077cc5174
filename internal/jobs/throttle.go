package jobs

import (
	"maps"
	"sync"
	"time"
)

// pollingWindow is how long after its last use a question still counts as one that is being polled.
const pollingWindow = 5 * time.Second

// throttle shares one call a second among the questions that are being polled. Each verb gets an equal part,
// so a loop over many jobs with scontrol does not slow squeue's answers.
type throttle struct {
	mu      sync.Mutex
	answers map[question]*answer
	now     func() time.Time
}

type question struct {
	verb   Verb
	detail string
}

type answer struct {
	asked time.Time // guarded by the throttle

	mu      sync.Mutex
	fetched time.Time
	reply   Reply
}

// ask returns the last answer while it is fresh, and otherwise calls fetch. Nobody may change what it returns.
func (t *throttle) ask(q question, fetch func() Reply) Reply {
	a, life := t.enter(q)
	a.mu.Lock()
	defer a.mu.Unlock()
	if t.now().Sub(a.fetched) >= life {
		a.reply = fetch()
		a.fetched = t.now()
	}
	return a.reply
}

func (t *throttle) enter(q question) (a *answer, life time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.now()
	maps.DeleteFunc(t.answers, func(_ question, a *answer) bool { return now.Sub(a.asked) > pollingWindow })
	if t.answers[q] == nil {
		t.answers[q] = &answer{}
	}
	t.answers[q].asked = now
	perVerb := map[Verb]int{}
	for other := range t.answers {
		perVerb[other.verb]++
	}
	return t.answers[q], time.Duration(len(perVerb)*perVerb[q.verb]) * time.Second
}

// forget drops every answer, once we have changed the queue ourselves.
func (t *throttle) forget() {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.answers)
}
