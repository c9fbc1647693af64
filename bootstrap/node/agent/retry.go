package agent

import (
	"context"
	"math/rand/v2"
	"time"
)

// The one retry policy: nothing is ever given up, and the pause after a failure
// doubles from firstPause to longestPause, less up to half so that a cluster
// that lost power does not come back in step.
const (
	firstPause   = 250 * time.Millisecond
	longestPause = 15 * time.Second
)

func pause(failures int) time.Duration {
	d := min(firstPause<<min(failures, 16), longestPause)
	return d - rand.N(d/2)
}

// sleep reports whether the context still stands.
func sleep(ctx context.Context, d time.Duration) bool { return doze(ctx, d, nil) }

// doze is a sleep that wake cuts short.
func doze(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// until runs do until it succeeds, showing each failure under the task's name.
// It fails only when the context ends.
func (s *status) until(ctx context.Context, task string, do func(context.Context) error) error {
	defer s.outcome(task, nil)
	for failures := 0; ; failures++ {
		err := do(ctx)
		if err == nil {
			return nil
		}
		if ctx.Err() == nil {
			s.outcome(task, err)
		}
		if !sleep(ctx, pause(failures)) {
			return context.Cause(ctx)
		}
	}
}

// keep has do succeed now, after each change of an input, and once an interval
// in case something else has undone its work. It returns when the context ends.
func (s *status) keep(ctx context.Context, task string, interval time.Duration, do func(context.Context) error, inputs ...input) {
	wake := make(chan struct{}, 1)
	for _, in := range inputs {
		defer in.follow(wake)()
	}
	for failures := 0; ; {
		err := do(ctx)
		if ctx.Err() != nil {
			return
		}
		s.outcome(task, err)
		next := interval
		if err == nil {
			failures = 0
		} else {
			next = min(pause(failures), interval)
			failures++
		}
		if !doze(ctx, next, wake) {
			return
		}
	}
}
