package formation

import (
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

const testLease = time.Minute

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func parse(body string) manifests.Manifest {
	return must.Get(manifests.Parse("cluster.yaml", []byte("apiVersion: kiln/v1\nname: demo\n"+body), nil))
}

// fixture drives a State by hand.
type fixture struct {
	*testing.T
	*State
	now   time.Time
	store map[string][]byte
	count int
}

func start(t *testing.T, body string) *fixture {
	return &fixture{T: t, State: must.Get(New(parse(body), 1, testLease)), now: epoch, store: map[string][]byte{}}
}

// restart forgets all that was not handed to the store.
func (f *fixture) restart() {
	maps.Copy(f.store, must.Get(f.Take()).Records)
	maps.DeleteFunc(f.store, func(_ string, value []byte) bool { return value == nil })
	f.State = must.Get(Load(f.now, f.store, testLease))
}

// pass lets time go by, while some nodes go on sending a report.
func (f *fixture) pass(d time.Duration, alive ...admission.Application) {
	for end := f.now.Add(d); f.now.Before(end); {
		f.now = f.now.Add(time.Second)
		for _, a := range alive {
			f.ok(f.Hear(f.now, a.Key))
		}
		f.Tick(f.now)
	}
}

func (f *fixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) fails(err error, code protocol.Code, text string) {
	f.Helper()
	if protocol.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		f.Fatalf("got %q (%v), want %q with %q", protocol.CodeOf(err), err, code, text)
	}
}

func (f *fixture) machine(role, hostname string) admission.Application {
	f.count++
	address := netip.AddrFrom4([4]byte{198, 18, byte(f.count >> 8), byte(f.count)})
	return admission.Application{
		Key: fmt.Sprintf("%06x%058d", f.count, 0), Source: address, Claim: protocol.Claim{Cluster: "demo", Generation: 1, Role: role},
		Enrolment: protocol.Enrolment{Hostname: hostname, Address: address, Kubernetes: f.roster.Spec().Kubernetes()},
	}
}

func (f *fixture) try(a admission.Application) error {
	_, err := f.Enrol(f.now, a)
	return err
}

func (f *fixture) enrolled(role, hostname string) admission.Application {
	f.Helper()
	a := f.machine(role, hostname)
	f.ok(f.try(a))
	return a
}

func (f *fixture) expect(a admission.Application, step protocol.Step) protocol.DesiredState {
	f.Helper()
	o, err := f.DesiredState(a.Key)
	if err != nil || o.Step != step {
		f.Fatalf("%s is to %q (%s, %v), want %q", a.Hostname, o.Step, o.Reason, err, step)
	}
	return o
}

func (f *fixture) say(a admission.Application, r protocol.Report) {
	f.Helper()
	f.ok(f.Report(f.now, a.Key, r))
}

// finish commits a control plane's init or join and has it serve.
func (f *fixture) finish(a admission.Application, step protocol.Step) admission.Application {
	f.Helper()
	f.ok(f.Commit(f.now, a.Key, f.expect(a, step).Fence))
	f.say(a, protocol.Report{Phase: protocol.PhaseReady, Serving: true})
	return a
}

// form makes a cluster of control planes with those names.
func (f *fixture) form(names ...string) (planes []admission.Application) {
	f.Helper()
	step := protocol.StepInit
	for _, name := range names {
		planes, step = append(planes, f.finish(f.enrolled("control-plane", name), step)), protocol.StepJoin
	}
	f.doTasks(planes[0])
	return planes
}

func (f *fixture) doTasks(executor admission.Application) []protocol.Task {
	f.Helper()
	tasks := f.expect(executor, protocol.StepRun).Tasks
	f.ok(f.Settle(f.now, executor.Key, f.results(tasks)))
	return tasks
}

func (f *fixture) results(tasks []protocol.Task) (results []protocol.TaskResult) {
	for _, c := range tasks {
		r := protocol.TaskResult{ID: c.ID, Node: c.Admission.Name}
		if c.Attempt != 0 {
			r.Token = &protocol.Token{Value: "token-" + c.ID, Expires: f.now.Add(10 * time.Minute)}
		}
		results = append(results, r)
	}
	return results
}

func (f *fixture) leaving() []*membership.Node { return f.roster.Select(isLeaving) }

func isLeaving(n *membership.Node) bool { return n.Leaving != nil }

// shows fails unless the status has the text somewhere.
func (f *fixture) shows(text string) {
	f.Helper()
	if status := fmt.Sprintf("%+v", f.View().Status()); !strings.Contains(status, text) {
		f.Fatalf("the status lacks %q: %s", text, status)
	}
}
