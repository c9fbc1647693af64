package display

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiln/kiln/builder/source/meter"
)

func wantLog(t *testing.T, verbose bool, work func(*Display), want string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		if work(New(&log, verbose)); log.String() != want[1:] {
			t.Errorf("got\n%swant%s", &log, want)
		}
	})
}

// play shows each row for a time.
func play(each time.Duration, rows ...Row) func(*Display) {
	return func(d *Display) {
		b := d.Board(time.Minute)
		defer b.Close()
		for _, r := range rows {
			r.Name = "w1"
			b.Show([]Row{r})
			time.Sleep(each)
		}
	}
}

func TestPassingErrorsAndDetailsAreOnlyVerbose(t *testing.T) {
	join := play(2*time.Second, Row{State: "waiting", Minor: true}, Row{State: "joining", Detail: "preflight"},
		Row{State: "joining", Problem: "refused"}, Row{State: "Ready", Done: true})
	wantLog(t, false, join, `
    2s  w1  joining
    6s  w1  Ready
`)
	wantLog(t, true, join, `
    0s  w1  waiting
    2s  w1  joining: preflight
    4s  w1  joining: refused
    6s  w1  Ready
`)
}

func TestAnErrorThatPersistsIsLoggedEvenIfItsWordsChange(t *testing.T) {
	var tries []Row
	for i := range 8 {
		tries = append(tries, Row{State: "joining", Problem: fmt.Sprint("try ", i, ":\n\x1b[2Jrefused")})
	}
	wantLog(t, false, play(7*time.Second, tries...), `
    0s  w1  joining
   15s  w1  error: try 2: refused
`)
}

func TestALogThatStandsStillSaysWhy(t *testing.T) {
	wantLog(t, false, play(330*time.Second, Row{State: "starting", Detail: "no pod network", Minor: true}), `
 1m00s  w1  starting: no pod network
 5m00s  w1  starting: no pod network
`)
}

func TestALongCompileShowsSignsOfLife(t *testing.T) {
	wantLog(t, false, func(d *Display) {
		s := d.Steps()
		defer s.Close()
		_, end := s.Task(meter.Task{Title: "Downloading a.deb", Minor: true})
		end(errors.New("cut"))
		count, end := s.Task(meter.Task{Title: "Compiling etcd"})
		for i := range int64(10) {
			count(meter.Count{Done: 10 * i, Total: 100, Unit: meter.Packages})
			time.Sleep(7 * time.Second)
		}
		end(nil)
		s.Phase("Built")
	}, `
Compiling etcd
  30s: Compiling etcd: 40/100 packages, 46s left
  1m00s: Compiling etcd: 80/100 packages, 16s left
Built
`)
}

func FuzzPlain(f *testing.F) {
	f.Add("a\x1b]0;title\a\x1b[31mb\r\x9b2J\u009b2J\u202e\x1bP+q\x1b\\")
	f.Fuzz(func(t *testing.T, text string) {
		if got := Plain(text); strings.ContainsFunc(got, func(r rune) bool {
			return r < ' ' && r != '\n' && r != '\t' || r >= 0x7f && r <= 0x9f || r == '\u202e'
		}) {
			t.Errorf("got %q", got)
		}
	})
}
