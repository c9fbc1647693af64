package agent

import (
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// maxFailure keeps a report small whatever a program prints.
const maxFailure = 1000

// quiet spaces out a failing task's lines. Their text differs by a port number
// each time, and a serial console is slow.
const quiet = 10 * time.Second

// status is what the node says of itself, to the rendezvous and on the console.
type status struct {
	report value[protocol.Report]

	mu       sync.Mutex
	failures map[string]string
	logged   map[string]time.Time
}

func (s *status) enter(phase protocol.Phase, detail string) {
	s.report.update(func(r *protocol.Report) {
		if r.Phase != phase || r.Detail != detail {
			slog.Info(strings.TrimSuffix(string(phase)+": "+detail, ": "))
		}
		r.Phase, r.Detail = phase, detail
	})
}

// outcome shows a task's failure until the same task succeeds.
func (s *status) outcome(task string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failures == nil {
		s.failures, s.logged = map[string]string{}, map[string]time.Time{}
	}
	if err == nil {
		delete(s.failures, task)
		delete(s.logged, task)
	} else {
		text := redact(task + ": " + err.Error())
		if len(text) > maxFailure {
			text = strings.ToValidUTF8(text[:maxFailure/4]+" ... "+text[len(text)-maxFailure*3/4:], "")
		}
		if s.failures[task] != text && time.Since(s.logged[task]) >= quiet {
			slog.Warn(text)
			s.logged[task] = time.Now()
		}
		s.failures[task] = text
	}
	all := strings.Join(slices.Sorted(maps.Values(s.failures)), "; ")
	s.report.update(func(r *protocol.Report) { r.Error = all })
}

var tokenSecret = regexp.MustCompile(`\b([a-z0-9]{6})\.[a-z0-9]{16}\b`)

// redact hides bootstrap tokens, which kubeadm quotes in some errors.
func redact(text string) string { return tokenSecret.ReplaceAllString(text, "$1.(hidden)") }
