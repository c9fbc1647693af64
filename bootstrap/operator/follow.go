package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

var errTimeout = errors.New("not done")

// follower watches work that the rendezvous carries through by itself, and rides out a restart of the rendezvous.
type follower struct {
	// what names the work, and advice ends the sentence that says how to go on with it.
	what, advice string
	// timeout is zero for none.
	timeout, every time.Duration
	show           func(lines []string)
}

// follow shows look's lines whenever they change, until look is done or the rendezvous refuses.
// look's context ends with the timeout.
func (f follower) follow(parent context.Context, look func(context.Context) (lines []string, done bool, err error)) error {
	ctx := parent
	if f.timeout > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(parent, f.timeout)
		defer cancel()
	}
	var shown []string
	for first := true; first || ctx.Err() == nil; first = false {
		lines, done, err := look(ctx)
		switch {
		case done:
			return err
		case err == nil:
		case protocol.CodeOf(err) != protocol.CodeRetry:
			return err
		case ctx.Err() != nil:
			continue
		default:
			lines = []string{err.Error() + "; trying again"}
		}
		if !slices.Equal(shown, lines) {
			f.show(lines)
		}
		shown = lines
		select {
		case <-ctx.Done():
		case <-time.After(f.every):
		}
	}
	if err := parent.Err(); err != nil {
		return fmt.Errorf("the %s goes on: run the command again to follow it%s: %w", f.what, f.advice, err)
	}
	return fmt.Errorf("%w after %s (%s). It goes on: run the command again to follow it%s", errTimeout, f.timeout, strings.Join(shown, "; "), f.advice)
}
