package operator

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

func TestFollower(t *testing.T) {
	type look struct {
		lines string
		done  bool
		err   error
	}
	for want, c := range map[string]struct {
		looks              []look
		timeout, interrupt time.Duration
	}{
		"[a b b c a] <nil>":                {looks: []look{{lines: "a b"}, {lines: "b c"}, {lines: "a"}, {done: true}}},
		"[a away; trying again a] <nil>":   {looks: []look{{lines: "a"}, {err: errors.New("away")}, {err: errors.New("away")}, {lines: "a"}, {done: true}}},
		"[] revoked":                       {looks: []look{{err: protocol.Errorf(protocol.CodeRefused, "revoked")}}},
		"[] stopped":                       {looks: []look{{done: true, err: errors.New("stopped")}}},
		"[a b] not done after 1m0s (a; b)": {looks: []look{{lines: "a b"}}, timeout: time.Minute},
		"[a] not done after 1ns (a)":       {looks: []look{{lines: "a"}}, timeout: 1},
		"[a] the work goes on":             {looks: []look{{lines: "a"}}, interrupt: time.Hour},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if c.interrupt > 0 {
				time.AfterFunc(c.interrupt, cancel)
			}
			var shown []string
			f, at := follower{what: "work", timeout: c.timeout, every: time.Second, show: func(lines []string) { shown = append(shown, lines...) }}, -1
			err := f.follow(ctx, func(context.Context) ([]string, bool, error) {
				at = min(at+1, len(c.looks)-1)
				return strings.Fields(c.looks[at].lines), c.looks[at].done, c.looks[at].err
			})
			if got := fmt.Sprint(shown, " ", err); !strings.HasPrefix(got, want) || errors.Is(err, context.Canceled) != (c.interrupt > 0) {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}
