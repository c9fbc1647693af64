//go:build e2e

package page

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

// prints waits until a command succeeds and its output matches.
func (s *site) prints(pattern string, args ...string) (out string) {
	s.t.Helper()
	harness.Eventually(s.t, 90*time.Second, pattern, func() error {
		r := s.Try(args...)
		if out = r.Stdout; r.Err == nil && regexp.MustCompile(pattern).MatchString(out) {
			return nil
		}
		time.Sleep(500 * time.Millisecond) // Each try starts a program.
		return errors.Join(errors.New(out), r.Err)
	})
	return out
}

func TestStatusAfterARestart(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1, "2m", twoWorkers)
	nodes := s.form(2)
	s.Run("status", "--wait", "--timeout", "2m")

	// worker-2 goes silent in front of one rendezvous, and the others are off while the next starts.
	s.restart("8s")
	s.prints("3 of 3", "status")
	before := time.Now()
	nodes[2].say(s.ready(oldImage, false))
	nodes[2].stop()
	after := time.Now()
	s.prints(`worker-2 .* silent`, "status")
	nodes[0].say(s.ready(oldImage, true))
	nodes[1].say(s.ready(oldImage, false))
	s.stop()
	nodes[0].stop()
	nodes[1].stop()
	s.start("2m")
	end := certificateEnd.Format(time.DateOnly)
	if out := s.prints("harbour", "status"); !regexp.MustCompile(`(?s)unknown, 0 of 3 .*worker-1 [^\n]* unknown [^\n]*` + end + `.*worker-2 [^\n]* silent +\d[^\n]*` + end).MatchString(out) {
		t.Errorf("after the restart:\n%s", out)
	}
	status := s.Status()
	if dead := status.Nodes[2].Silence; dead.Since.Before(before) || dead.Since.After(after) || dead.Longer || status.Nodes[0].Serving {
		t.Errorf("worker-2 was last heard between %s and %s: %+v", before, after, status.Nodes)
	}

	// A node's first report still has the failure of its poll.
	for i, n := range nodes[:2] {
		report := s.ready(oldImage, i == 0)
		report.Error = fmt.Sprintf("reaching the rendezvous: calling the rendezvous at %s: connection refused", s.Manifest.Rendezvous.URLs[0])
		n.say(report)
	}
	if out := s.prints("running, 2 of 3", "status"); strings.Contains(out, "refused") {
		t.Errorf("an error has outlived its cause:\n%s", out)
	}
	if r := s.Try("status", "--wait", "--timeout", "3s"); r.Code != 1 || !strings.Contains(r.Stderr, "not all is well after 3s") {
		t.Errorf("a wait for a silent node: %+v", r)
	}

	s.stop()
	waiting := make(chan harness.Result)
	go func() { waiting <- s.Try("status", "--wait", "--json", "--timeout", "3m") }()
	s.start("2m")
	nodes[2].say(s.ready(oldImage, false))
	if r := <-waiting; r.Err != nil || harness.Decode[protocol.Status](t, r.Stdout).Ready != 3 {
		t.Errorf("a wait across a restart: %+v", r)
	}
	for _, flags := range []string{"--timeout 1m", "--wait --timeout 0", "--wait --watch"} {
		if r := s.Try(strings.Fields("status " + flags)...); r.Code != 2 {
			t.Errorf("%s: %+v", flags, r)
		}
	}
}

func TestAnImageHasOneName(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1, "2m", twoWorkers)
	nodes := s.form(2)
	nodes[2].say(s.ready(newImage, false))
	s.prints(`worker-1 .* `+oldImage[:12]+` .*\nworker-2 .* `+newImage[:12]+` `, "status")
	s.upgrade()
	s.prints("upgrade to image "+newImage[:12]+" ", "status")
	s.prints("to image "+newImage[:12]+":", "upgrade", "--dry-run")
}

func TestAnEmptiedStateFolder(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1, "2m", "{}")
	s.form(0)
	// A health check that does not know the CA is no machine.
	if _, err := tls.Dial("tcp", strings.TrimPrefix(s.Manifest.Rendezvous.URLs[0], "https://"), nil); err == nil {
		t.Fatal("this machine trusts the rendezvous' CA")
	}
	if out := s.Run("status"); strings.Contains(out, "another CA") {
		t.Error(out)
	}
	s.stop()
	harness.Must(t, os.RemoveAll(s.Path("member-0")))
	s.start("2m")
	s.prints(`forming, 0 of 1(?s:.*)machines of another CA are calling, from 127.0.0.1, .*\n.*kiln restore`, "status", "--state", "member-0")
}
