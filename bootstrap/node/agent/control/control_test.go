package control

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestFailureShowsUntilItsOwnTaskSucceeds(t *testing.T) {
	var s Status
	s.Outcome("joining", errors.New(`token "abcdef.0123456789abcdef" is invalid`))
	s.Outcome("polling", errors.New("refused"))
	s.Outcome("polling", nil)
	if got, want := s.Report.Get().Error, `joining: token "abcdef.(hidden)" is invalid`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	s.Outcome("joining", errors.New(strings.Repeat("é", 5000)+" the cause"))
	if got := s.Report.Get().Error; len(got) > maxFailure+10 || !strings.HasPrefix(got, "joining: ") || !strings.HasSuffix(got, "the cause") {
		t.Errorf("a long failure became %q", got)
	}
}

func TestRetriesBackOffToALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s Status
		var times []time.Time
		err := s.Until(t.Context(), "task", func(context.Context) error {
			if times = append(times, time.Now()); len(times) < 100 {
				return errors.New("not yet")
			}
			return nil
		})
		first, last := times[1].Sub(times[0]), times[99].Sub(times[98])
		if err != nil || first > FirstPause || last < longestPause/2 || last > longestPause || s.Report.Get().Error != "" {
			t.Errorf("error %v, first pause %s, last %s, report %q", err, first, last, s.Report.Get().Error)
		}
	})
}

func TestKeepWakesOnlyForAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s Status
		var in Value[[]string]
		var runs int
		go s.Keep(t.Context(), "task", time.Hour, func(context.Context) error { runs++; return nil }, &in)
		for _, v := range []string{"a", "a", "b"} {
			synctest.Wait()
			in.Set([]string{v})
		}
		if synctest.Wait(); runs != 3 {
			t.Errorf("ran %d times, want at first and for two changes", runs)
		}
	})
}

type background func(context.Context)

func (b background) Run(ctx context.Context) { b(ctx) }

func TestAListWaitsOnlyForItsSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var first, second Value[bool]
		var started []string
		named := func(name string) background {
			return func(ctx context.Context) { started = append(started, name); <-ctx.Done() }
		}
		ctx, cancel := context.WithCancel(t.Context())
		go List{named("a"), When(&first), named("b"), When(&second), named("c")}.Run(ctx)
		for _, next := range []func(){func() { first.Set(true) }, cancel, func() { second.Set(true) }} {
			synctest.Wait()
			started = append(started, "|")
			next()
		}
		if synctest.Wait(); strings.Join(started, "") != "a|b||" {
			t.Errorf("started %q", started)
		}
	})
}

func TestAWithdrawnJobEndsBeforeTheNextStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked Value[[]string]
		var events []string
		go Jobs(t.Context(), &asked, func(ids []string) (jobs []Job) {
			for _, id := range ids {
				jobs = append(jobs, Job{id, func(ctx context.Context) {
					if events = append(events, "+"+id); id == "slow" {
						<-ctx.Done()
						time.Sleep(time.Hour)
						events = append(events, "-"+id)
					}
				}})
			}
			return jobs
		})
		for _, ids := range [][]string{{"slow"}, {"slow", "once"}, {"once", "passed"}, {"once", "next"}} {
			asked.Set(ids)
			time.Sleep(2 * Resync)
		}
		time.Sleep(2 * time.Hour)
		if want := []string{"+slow", "+once", "-slow", "+next"}; !slices.Equal(events, want) {
			t.Errorf("got %q, want %q", events, want)
		}
	})
}
