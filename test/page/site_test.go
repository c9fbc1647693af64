//go:build e2e

package page

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

// site is a rendezvous and its simulated machines.
type site struct {
	*harness.Rendezvous
	t        *testing.T
	machines atomic.Int32
}

// sites bounds the tests that run at once. They mostly wait, but most have a browser.
var sites = make(chan struct{}, 4)

func newSite(t *testing.T, members int, lease, roles string) *site {
	t.Helper()
	sites <- struct{}{}
	t.Cleanup(func() { <-sites })
	manifest := "apiVersion: kiln/v1\nname: harbour\ncluster: {network: {pods: 10.0.0.0/11}}\nroles: " + roles + "\n"
	return &site{Rendezvous: harness.Serve(t, manifest, members, "--lease", lease), t: t}
}

// stop kills the only member.
func (s *site) stop() {
	harness.Must(s.t, s.Members[0].Process.Kill())
	_ = s.Members[0].Wait() // It was killed.
}

// start runs it again. A worker is silent after three quarters of the lease, and a control plane after half.
func (s *site) start(lease string) {
	cmd := s.Command(append(s.Members[0].Args[1:], "--lease", lease)...)
	harness.Must(s.t, cmd.Start())
	s.t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test has killed it.
	s.Members[0] = cmd
}

func (s *site) restart(lease string) {
	s.stop()
	s.start(lease)
}

func (s *site) operator() *client.Client {
	certificate, err := s.State.Operator(time.Now())
	harness.Must(s.t, err)
	c, err := client.New(s.Manifest.Rendezvous.URLs, s.State.Pin(), certificate)
	harness.Must(s.t, err)
	s.t.Cleanup(c.Close)
	return c
}

// Root hashes.
const (
	oldImage = "0d1d5a7c93be4f60a1b2c3d4e5f60718293a4b5c6d7e8f90a1b2c3d4e5f60718"
	newImage = "7e57ab1e20c4d9f8a1b2c3d4e5f60718293a4b5c6d7e8f90a1b2c3d4e5f60718"
)

var certificateEnd = time.Now().AddDate(1, 0, 0).UTC()

// ready is what a node says that runs an image.
func (s *site) ready(image string, serving bool) protocol.Report {
	return protocol.Report{
		Phase: protocol.PhaseReady, Serving: serving, Certificates: []protocol.Certificate{{Name: "kubelet-client", Expires: certificateEnd}},
		Booted: protocol.Booted{Slots: protocol.Slots{Arch: "amd64", Running: image}, Kubernetes: s.Manifest.Image.Kubernetes},
	}
}

// form makes cp-1, worker-1 and so on ready, on oldImage.
func (s *site) form(workers int) (nodes []*node) {
	for i := range workers + 1 {
		role, name, phase := "worker", fmt.Sprint("worker-", i), protocol.PhaseJoining
		if i == 0 {
			role, name, phase = "control-plane", "cp-1", protocol.PhaseInit
		}
		n := s.boot(role, called(name), "the log of "+name)
		n.join(phase, i == 0)
		n.say(s.ready(oldImage, i == 0))
		nodes = append(nodes, n)
	}
	return nodes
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
	t *testing.T

	mu     sync.Mutex
	report protocol.Report
	off    bool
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
	ctx := s.t.Context()
	s.t.Cleanup(n.Close)
	go func() {
		// Whatever fails, as during an election, is tried in the next round.
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			n.mu.Lock()
			if !n.off {
				n.beat(log)
			}
			n.mu.Unlock()
		}
	}()
	return n
}

func (n *node) beat(log string) {
	ctx := n.t.Context()
	desired, _ := n.Poll(ctx, "")
	var results []protocol.TaskResult
	for _, task := range desired.Tasks {
		results = append(results, protocol.TaskResult{ID: task.ID, Node: task.Admission.Name})
	}
	if results != nil {
		_ = n.Settle(ctx, results)
	}
	report := n.report
	if report.Fence = desired.Fence; desired.WantLog {
		report.Log = log
	}
	_ = n.Report(ctx, report)
}

// stop returns once the node has made its last call.
func (n *node) stop() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.off = true
}

// say also starts a node that has stopped.
func (n *node) say(r protocol.Report) {
	n.t.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	r.BootID = cmp.Or(r.BootID, n.report.BootID)
	n.report, n.off = r, false
	harness.Eventually(n.t, time.Minute, "a report to be taken", func() error { return n.Report(n.t.Context(), r) })
}

// join takes the node through kubeadm's phase to Ready.
func (n *node) join(phase protocol.Phase, serving bool) {
	n.t.Helper()
	n.say(protocol.Report{Phase: phase})
	harness.Eventually(n.t, time.Minute, "its commit to be taken", func() error {
		orders, err := n.Poll(n.t.Context(), "")
		if err != nil {
			return err
		}
		return n.Commit(n.t.Context(), protocol.Commit{Fence: orders.Fence})
	})
	n.say(protocol.Report{Phase: protocol.PhaseStarting})
	n.say(protocol.Report{Phase: protocol.PhaseReady, Serving: serving})
}

func (s *site) callWithAnotherPin() {
	c, err := client.New(s.Manifest.Rendezvous.URLs, "sha256:"+strings.Repeat("0", 64), nil)
	harness.Must(s.t, err)
	defer c.Close()
	if _, err := c.Poll(s.t.Context(), ""); !errors.Is(err, pki.ErrPin) {
		s.t.Fatalf("a call with another pin: %v", err)
	}
}
