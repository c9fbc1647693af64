//go:build e2e

package page

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

// site is a rendezvous and its simulated machines.
type site struct {
	*harness.Rendezvous
	t        *testing.T
	machines atomic.Int32
}

func newSite(t *testing.T, members int, lease, roles string) *site {
	t.Helper()
	manifest := "apiVersion: kiln/v1\nname: harbour\ncluster: {network: {pods: 10.0.0.0/11}}\nroles: " + roles + "\n"
	return &site{Rendezvous: harness.Serve(t, manifest, members, "--lease", lease), t: t}
}

// relay runs kiln page, and returns its link.
func (s *site) relay(flags ...string) (link string, interrupt func() error) {
	s.t.Helper()
	cmd := s.Command(append([]string{"page"}, flags...)...)
	out, err := cmd.StdoutPipe()
	harness.Must(s.t, err)
	harness.Must(s.t, cmd.Start())
	s.t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test has killed it.
	link, err = bufio.NewReader(out).ReadString('\n')
	harness.Must(s.t, err)
	return strings.TrimSpace(link), func() error {
		harness.Must(s.t, cmd.Process.Signal(os.Interrupt))
		return cmd.Wait()
	}
}

// node speaks the protocol as kiln-boot would, and runs no Kubernetes.
type node struct {
	*client.Client
	t    *testing.T
	stop context.CancelFunc

	mu     sync.Mutex
	report protocol.Report
}

func (s *site) enrol(role string, e protocol.Enrolment) (*node, error) {
	number := int(s.machines.Add(1))
	e.Address = harness.Address(number - 1)
	enrol, err := s.Machine(role, e)
	if err != nil {
		return nil, err
	}
	c, err := enrol(s.t.Context(), s.Manifest.Rendezvous.URLs)
	return &node{Client: c, t: s.t, report: protocol.Report{Phase: protocol.PhaseEnrolled, BootID: fmt.Sprintf("%032x", number)}}, err
}

// boot enrols a node that keeps reporting, does its tasks, and has this log.
func (s *site) boot(role string, e protocol.Enrolment, log string) *node {
	s.t.Helper()
	n, err := s.enrol(role, e)
	harness.Must(s.t, err)
	ctx, stop := context.WithCancel(s.t.Context())
	n.stop = stop
	s.t.Cleanup(n.Close)
	go func() {
		// Whatever fails, as during an election, is tried in the next round.
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			orders, _ := n.Poll(ctx, "")
			var results []protocol.TaskResult
			for _, task := range orders.Tasks {
				results = append(results, protocol.TaskResult{ID: task.ID, Node: task.Admission.Name})
			}
			if results != nil {
				_ = n.Settle(ctx, results)
			}
			n.mu.Lock()
			report := n.report
			if report.Fence = orders.Fence; orders.WantLog {
				report.Log = log
			}
			_ = n.Report(ctx, report)
			n.mu.Unlock()
		}
	}()
	return n
}

func (n *node) say(r protocol.Report) {
	n.t.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	r.BootID = n.report.BootID
	n.report = r
	harness.Eventually(n.t, time.Minute, "a report to be taken", func() error { return n.Report(n.t.Context(), r) })
}

// join takes the node through kubeadm's phase to Ready.
func (n *node) join(phase protocol.Phase, serving bool) {
	n.t.Helper()
	n.say(protocol.Report{Phase: phase})
	harness.Eventually(n.t, time.Minute, "its turn", func() error {
		orders, err := n.Poll(n.t.Context(), "")
		if err != nil {
			return err
		}
		return n.Commit(n.t.Context(), protocol.Commit{Fence: orders.Fence})
	})
	n.say(protocol.Report{Phase: protocol.PhaseStarting})
	n.say(protocol.Report{Phase: protocol.PhaseReady, Serving: serving})
}
