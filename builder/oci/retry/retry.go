// Package retry makes HTTP transfers outlast a poor network: it ends those that
// stall, tries again what may succeed, and resumes a download where it broke off.
package retry

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// maxPause also bounds what a server may ask for with Retry-After.
const maxPause = time.Minute

// Client says how patient to be. It needs all its fields.
type Client struct {
	HTTP *http.Client
	// Attempts counts those in a row that bring nothing.
	Attempts int
	// Pause comes before the second attempt, and doubles each time.
	Pause time.Duration
	// Stall is how long a connection may stay silent.
	Stall time.Duration
	// GiveUp words the last failure. It gets only the text, so that no caller retries it all again.
	GiveUp func(failure string) error
}

// Transient is a failure that another attempt may not meet.
type Transient struct {
	Err error
	// After is the pause that the server asked for, if any.
	After time.Duration
}

func (t Transient) Error() string { return t.Err.Error() }
func (t Transient) Unwrap() error { return t.Err }

// Do calls attempt until its result is not Transient.
func (c *Client) Do(ctx context.Context, attempt func() error) error {
	var last Transient
	result, err := backoff.Retry(ctx, func() (result, again error) {
		switch result = attempt(); {
		case !errors.As(result, &last):
			return result, nil
		case last.After > 0:
			return nil, &backoff.RetryAfterError{Duration: last.After}
		}
		return nil, last
	}, backoff.WithMaxTries(uint(c.Attempts)), backoff.WithMaxElapsedTime(0),
		backoff.WithBackOff(&backoff.ExponentialBackOff{InitialInterval: c.Pause, Multiplier: 2, MaxInterval: maxPause}))
	switch {
	case err == nil:
		return result
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return c.GiveUp(last.Error())
}

// Busy reports whether a status says that the same request may succeed later.
func Busy(code int) bool {
	return code >= 500 && code != http.StatusNotImplemented || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout
}

// After is the pause that a server asks for, in seconds or as a date by its own clock.
func After(h http.Header) time.Duration {
	until, errUntil := http.ParseTime(h.Get("Retry-After"))
	if now, err := http.ParseTime(h.Get("Date")); err == nil && errUntil == nil {
		return min(until.Sub(now), maxPause)
	}
	seconds, _ := strconv.ParseUint(h.Get("Retry-After"), 10, 16)
	return min(time.Duration(seconds)*time.Second, maxPause)
}
