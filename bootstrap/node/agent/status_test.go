package agent

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestFailureShowsUntilItsOwnTaskSucceeds(t *testing.T) {
	var s status
	s.outcome("joining", errors.New(`token "abcdef.0123456789abcdef" is invalid`))
	s.outcome("polling", errors.New("refused"))
	s.outcome("polling", nil)
	if got, want := s.report.get().Error, `joining: token "abcdef.(hidden)" is invalid`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	s.outcome("joining", errors.New(strings.Repeat("é", 5000)+" the cause"))
	if got := s.report.get().Error; len(got) > maxFailure+10 || !strings.HasPrefix(got, "joining: ") || !strings.HasSuffix(got, "the cause") {
		t.Errorf("a long failure became %q", got)
	}
}

func TestRetriesBackOffToALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s status
		var times []time.Time
		err := s.until(t.Context(), "task", func(context.Context) error {
			if times = append(times, time.Now()); len(times) < 100 {
				return errors.New("not yet")
			}
			return nil
		})
		first, last := times[1].Sub(times[0]), times[99].Sub(times[98])
		if err != nil || first > firstPause || last < longestPause/2 || last > longestPause || s.report.get().Error != "" {
			t.Errorf("error %v, first pause %s, last %s, report %q", err, first, last, s.report.get().Error)
		}
	})
}

func TestKeepWakesOnlyForAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s status
		var in value[[]string]
		var runs int
		go s.keep(t.Context(), "task", time.Hour, func(context.Context) error { runs++; return nil }, &in)
		for _, v := range []string{"a", "a", "b"} {
			synctest.Wait()
			in.set([]string{v})
		}
		if synctest.Wait(); runs != 3 {
			t.Errorf("ran %d times, want at first and for two changes", runs)
		}
	})
}
