package agent

import (
	"testing"
	"time"
)

func TestWritesFailOnlyTwiceInARowAndWhileServing(t *testing.T) {
	scenario(t, func(f *fixture) {
		raised := func(after time.Duration, want int) {
			t.Helper()
			f.after(after)
			equal(f, "the problems", len(f.report().Problems), want)
		}
		f.fail("write", errBroken)
		f.start(writeProber{status: f.status, serving: &f.serving, write: f.does("write")})
		f.want(time.Minute)
		f.serving.Set(true)
		raised(0, 0)
		raised(time.Second, 1)
		f.fail("write", nil)
		raised(writeInterval, 0)
		f.fail("write", errBroken)
		raised(time.Minute, 1)
		f.serving.Set(false)
		raised(0, 0)
	})
}
