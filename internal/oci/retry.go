package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"syscall"
	"time"
)

// The failures that another try may cure.
var (
	ErrStalled    = errors.New("the pull stalled")
	ErrBusy       = errors.New("the registry is busy or failing")
	ErrIncomplete = errors.New("did not arrive intact")
)

func stalledFor(limit time.Duration) error {
	return fmt.Errorf("%w: the registry sent nothing for %.3g s", ErrStalled, limit.Seconds())
}

// busyError is an answer of 429 or 5xx.
type busyError struct {
	answer     error
	retryAfter time.Duration
}

func (e *busyError) Error() string { return fmt.Sprintf("%v: %v", ErrBusy, e.answer) }
func (e *busyError) Unwrap() error { return ErrBusy }

// isTransient leaves out a failure to connect, so that a host with no network is told at once.
func isTransient(err error) bool {
	return slices.ContainsFunc([]error{ErrStalled, ErrBusy, io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE}, func(kind error) bool { return errors.Is(err, kind) })
}

// limits bound a pull that makes no progress.
type limits struct {
	// stall is the longest silence within a request.
	stall time.Duration
	// patience is how long after the last progress a new try may start.
	patience   time.Duration
	firstDelay time.Duration
	// find bounds everything before the layers.
	find time.Duration
}

// defaultLimits give a stalled registry three tries, and end the pull within 80 s of its last byte.
var defaultLimits = limits{stall: 25 * time.Second, patience: 55 * time.Second, firstDelay: 250 * time.Millisecond, find: 80 * time.Second}

// backoff spaces the tries since the last progress.
type backoff struct {
	limits       limits
	failures     int
	lastProgress time.Time
}

func (l limits) newBackoff() *backoff { return &backoff{limits: l, lastProgress: time.Now()} }

func (b *backoff) progressed() { b.failures, b.lastProgress = 0, time.Now() }

// wait sleeps after a failure, and reports whether to try again.
func (b *backoff) wait(ctx context.Context, failure error) bool {
	// An outage may pass, but a registry that keeps cutting at one point will not change.
	tries := 5
	var dial *net.OpError
	if errors.Is(failure, ErrBusy) || errors.As(failure, &dial) && dial.Op == "dial" {
		tries = 8
	}
	delay := b.limits.firstDelay << b.failures
	delay -= rand.N(delay / 4)
	if busy := (*busyError)(nil); errors.As(failure, &busy) {
		delay = max(delay, busy.retryAfter)
	}
	b.failures++
	if b.failures >= tries || time.Since(b.lastProgress)+delay > b.limits.patience {
		return false
	}
	select {
	case <-ctx.Done():
		return false
	case <-time.After(delay):
		return true
	}
}
