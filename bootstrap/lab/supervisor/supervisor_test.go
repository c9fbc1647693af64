package supervisor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// fakeDriver notes what it is asked. The real ones have tests of their own.
type fakeDriver struct {
	mu       sync.Mutex
	events   []string
	machines map[string]fakeMachine
}

func (d *fakeDriver) note(words ...any) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.events = append(d.events, strings.TrimSpace(fmt.Sprintln(words...)))
	return nil
}

func (d *fakeDriver) take() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	events := d.events
	d.events = nil
	return strings.Join(events, ", ")
}

func (d *fakeDriver) Listen(uint16) (net.Listener, error) { return net.Listen("tcp4", "127.0.0.1:0") }
func (d *fakeDriver) Partition(island []netip.Addr) error { return d.note("partition", island) }
func (d *fakeDriver) Close() error                        { return d.note("close") }

func (d *fakeDriver) Dial(context.Context, netip.AddrPort) (net.Conn, error) {
	return nil, errors.New("no route")
}

func (d *fakeDriver) Start(_ context.Context, spec lab.Spec) (lab.Machine, error) {
	m := fakeMachine{d, make(chan error, 1)}
	fmt.Fprintln(spec.Console, "last words")
	d.mu.Lock()
	d.machines[spec.Name] = m
	d.mu.Unlock()
	return m, d.note("start")
}

type fakeMachine struct {
	*fakeDriver
	end chan error
}

func (m fakeMachine) Write(keys []byte) (int, error) { return len(keys), m.note("type", string(keys)) }
func (m fakeMachine) Pause() error                   { return m.note("pause") }
func (m fakeMachine) Resume() error                  { return m.note("resume") }
func (m fakeMachine) Wait() error                    { return <-m.end }
func (m fakeMachine) PowerOff() error                { close(m.end); return m.note("off") }

func supervise(t *testing.T) (*lab.Lab, *fakeDriver, <-chan error) {
	t.Helper()
	m, err := manifests.Parse("cluster.yaml", []byte("apiVersion: kiln/v1\nname: demo"), nil)
	if err != nil {
		t.Fatal(err)
	}
	w := lab.Options{Manifest: m, Image: os.Args[0], Kubectl: strings.NewReader(""), Members: 1}
	l, _, err := lab.Create(filepath.Join(t.TempDir(), strings.Repeat("long", 40)), w, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	d, ended := &fakeDriver{machines: map[string]fakeMachine{}}, make(chan error, 1)
	go func() {
		ended <- Run(t.Context(), l, "false", func() (lab.Driver, error) { return d, nil })
		close(ended)
	}()
	t.Cleanup(func() { <-ended })
	for _, err = Do(t.Context(), l, Request{Verb: List}); err != nil; _, err = Do(t.Context(), l, Request{Verb: List}) {
		select {
		case err := <-ended:
			t.Fatal(err)
		case <-time.After(tick):
		}
	}
	return l, d, ended
}

const plane = "control-plane-1"

func TestVerbs(t *testing.T) {
	l, d, ended := supervise(t)
	for _, step := range []struct {
		verb  Verb
		want  string
		power Power
	}{
		{Stop, "", Off}, {Pause, "control-plane-1: " + errOff.Error(), Off},
		{Start, "start", On}, {Start, "", On}, {Resume, "", On}, {Type, "type x", On},
		{Pause, "pause", Paused}, {Pause, "", Paused}, {Resume, "resume", On},
		{Reboot, "off, start", On}, {Partition, "partition [198.18.0.11]", On},
	} {
		states, err := Do(t.Context(), l, Request{Verb: step.verb, Names: []string{plane, plane}, Keys: []byte("x")})
		got := d.take()
		if err != nil {
			got = err.Error()
		}
		if got != step.want || err == nil && states[1].Power != step.power {
			t.Errorf("%s did %q and left %+v, want %q and %s", step.verb, got, states, step.want, step.power)
		}
	}
	if err := os.RemoveAll(l.Dir); err != nil {
		t.Fatal(err)
	}
	if err := <-ended; err == nil || d.take() != "off, close" {
		t.Errorf("without its folder the supervisor ended with %v", err)
	}
}

func TestDeathsEndTheWait(t *testing.T) {
	l, d, _ := supervise(t)
	explained := func(want ...string) {
		t.Helper()
		for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(tick) {
			states, _ := Do(t.Context(), l, Request{Verb: List})
			got := fmt.Sprint(Waiter{Lab: l}.checkAlive(states, []string{plane}))
			if !slices.ContainsFunc(want, func(part string) bool { return !strings.Contains(got, part) }) {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("got %s, want %q", got, want)
			}
		}
	}
	explained("powered off")
	for _, name := range []string{plane, "rendezvous"} {
		if _, err := Do(t.Context(), l, Request{Verb: Start, Names: []string{name}}); err != nil {
			t.Fatal(err)
		}
		if name == plane {
			explained("<nil>")
			d.machines[plane].end <- errors.New("out of memory")
			explained("out of memory", "last words")
		}
	}
	explained("rendezvous died (exit status 1)")
}

func TestStanding(t *testing.T) {
	on := State{Name: plane, Power: On, Started: time.Unix(100, 0)}
	for _, c := range []struct {
		node   protocol.NodeStatus
		seen   int64
		plugin manifests.Plugin
		want   string
		done   bool
	}{
		{protocol.NodeStatus{Ready: true}, 101, "", "Ready", true},
		{protocol.NodeStatus{Ready: true}, 99, "", "booting", false},
		{protocol.NodeStatus{Phase: protocol.PhaseInit, Detail: "certs", Error: "no room"}, 101, "", "init: certs: no room", false},
		{protocol.NodeStatus{Phase: protocol.PhaseStarting, Step: protocol.StepRun}, 101, manifests.PluginBuiltin, "starting", false},
		{protocol.NodeStatus{Phase: protocol.PhaseStarting, Step: protocol.StepRun}, 101, manifests.PluginNone, "joined; Ready once you install a pod network", true},
	} {
		c.node.Name, c.node.Seen = plane, time.Unix(c.seen, 0)
		if got := ProgressOf(on, protocol.Status{Nodes: []protocol.NodeStatus{c.node}}, c.plugin); got.String() != c.want || got.Done != c.done {
			t.Errorf("%+v: %q, %t", c, got, got.Done)
		}
	}
}
