package control

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// The pause after a failure doubles from FirstPause to longestPause. Nothing is ever given up.
const (
	FirstPause   = 250 * time.Millisecond
	longestPause = 15 * time.Second
	// Resync is how often settled work is checked again.
	Resync = time.Minute
)

// Backoff takes up to half off each pause, so that a cluster that lost power does not come back in step.
func Backoff(first time.Duration) backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first * 3 / 4, MaxInterval: longestPause * 3 / 4, Multiplier: 2, RandomizationFactor: 1.0 / 3}
}

// Sleep reports whether the context still stands.
func Sleep(ctx context.Context, d time.Duration) bool { return sleep(ctx, d, nil) }

func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// Until runs do until it succeeds, showing each failure under the task's name.
// It fails only when the context ends.
func (s *Status) Until(ctx context.Context, task string, do func(context.Context) error) error {
	defer s.Outcome(task, nil)
	for pauses := Backoff(FirstPause); ; {
		err := do(ctx)
		if err == nil {
			return nil
		}
		if ctx.Err() == nil {
			s.Outcome(task, err)
		}
		if !Sleep(ctx, pauses.NextBackOff()) {
			return context.Cause(ctx)
		}
	}
}

// Keep is Repeat at a fixed interval, with each failure shown under the task's name.
func (s *Status) Keep(ctx context.Context, task string, interval time.Duration, do func(context.Context) error, triggers ...Trigger) {
	defer s.Outcome(task, nil)
	Repeat(ctx, func() (time.Duration, error) {
		err := do(ctx)
		if ctx.Err() == nil {
			s.Outcome(task, err)
		}
		return interval, err
	}, triggers...)
}

// Repeat has do succeed now, after each change of a trigger, and after the interval that it
// gives, in case something else has undone its work. It returns when the context ends.
func Repeat(ctx context.Context, do func() (interval time.Duration, err error), triggers ...Trigger) {
	wake := make(chan struct{}, 1)
	for _, t := range triggers {
		defer t.follow(wake)()
	}
	for pauses := Backoff(FirstPause); ; {
		next, err := do()
		if err == nil {
			pauses.Reset()
		} else {
			next = min(pauses.NextBackOff(), next)
		}
		if !sleep(ctx, next, wake) {
			return
		}
	}
}
