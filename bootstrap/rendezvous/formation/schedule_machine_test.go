package formation

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/bootstrap/rendezvous/election"
	"github.com/kiln/kiln/manifests"
)

type stage int

const (
	fresh stage = iota
	working
	finished
	member
)

// fault is how a control plane that says it serves may fail at the cluster's work.
type fault int

const (
	sound fault = iota
	mute
	failing
)

// jam has one of several control planes fail for good, in two worlds of three. It is the one that has the work.
func (w *world) jam() {
	for _, m := range w.machines {
		if n := w.state.core.Executor.Node(); n != nil && n.Key == m.key && w.manifest.Count(manifests.ControlPlane) > 1 {
			m.fault = fault(w.IntN(3))
		}
	}
}

func (m *simMachine) excuse() string {
	if m.fault == failing {
		return fmt.Sprint("Unauthorized at ", m.now)
	}
	return ""
}

// simMachine behaves as kiln-boot does, and trusts a desired state that may be stale.
type simMachine struct {
	*world
	role, hostname, key string
	address             netip.Addr
	asleepUntil         time.Time
	// committed is the fence of its accepted commit, which it may not know of.
	committed uint64
	fault     fault

	// approved has an operator on its side, and lost was given up by a restore.
	approved, lost bool
	// dismissed is wiping itself, and gone has done so.
	dismissed, gone, fetched bool

	// These are on its disk.
	enrolled bool
	stage    stage
	made     protocol.Step
	fence    uint64
	attempt  uint64
	slots    simSlots
	parts    protocol.Parts

	// These are lost at a reboot.
	boot    int
	polls   int
	desired protocol.DesiredState
	asking  bool
	settled map[string]protocol.TaskResult
}

func (m *simMachine) reboot() {
	m.boot++
	m.slots.leaveTrial()
	m.desired, m.asking, m.settled = protocol.DesiredState{}, false, nil
	if m.stage == working {
		m.stage = fresh
	}
}

// send puts a request on the network. Its answer is lost if the machine reboots.
func (m *simMachine) send(handle func() (witness, answer func(), err error)) {
	boot := m.boot
	m.network = append(m.network, func() {
		m.event(func() (func(), func()) {
			witness, answer, err := handle()
			return witness, func() {
				if boot != m.boot {
					return
				}
				m.dismissed = m.dismissed || protocol.CodeOf(err) == protocol.CodeWipe
				if protocol.CodeOf(err) == protocol.CodeEnrolAgain {
					m.enrolled, m.desired = false, protocol.DesiredState{}
					if m.stage != member {
						m.stage = fresh
					}
				} else if answer != nil {
					answer()
				}
			}
		})
	})
}

func (m *simMachine) act() {
	if m.gone || m.now.Before(m.asleepUntil) {
		return
	}
	switch m.lifecycle(); {
	case m.dismissed:
	case !m.enrolled:
		m.enrol()
	case m.upgradeWork():
	default:
		m.work()
		m.report()
		m.poll()
	}
}

func (m *simMachine) enrol() {
	m.send(func() (_, answer func(), err error) {
		_, err = m.state.Enrol(m.now, admission.Application{
			Key: m.key, Claim: protocol.Claim{Cluster: "demo", Generation: 1, Role: m.role},
			Enrolment: protocol.Enrolment{Hostname: m.hostname, Address: m.address, Kubernetes: m.version()},
		})
		return nil, func() { m.enrolled = m.enrolled || err == nil }, err
	})
}

func (m *simMachine) report() {
	r := protocol.Report{Phase: protocol.PhaseWaiting, BootID: fmt.Sprint(m.boot), Fence: m.desired.Fence}
	r.Addons = m.desired.Addons
	r.Booted = booted(m.version())
	r.Booted.OnTrial = m.slots.trial > 0
	if m.asking {
		r.Attempt = m.attempt
	}
	if m.stage == member || m.role == "etcd" && len(m.desired.Etcd) > 0 {
		r.Phase, r.Serving = protocol.PhaseReady, m.role == "control-plane"
		// The replacement of an etcd machine is a change to apply.
		step := m.desired.ApplyStep
		if m.parts == nil || step != nil && step.Shared == nil {
			m.parts = m.desired.Parts
		}
		if step != nil && (step.Shared == nil || m.fault == sound) {
			r.ApplyStep = protocol.ApplyReport{Number: step.Number, Manifest: step.Manifest, Shared: step.Shared}
		}
		r.Parts = m.parts
	}
	m.send(func() (_, _ func(), err error) { return nil, nil, m.state.Report(m.now, m.key, r) })
}

func (m *simMachine) poll() {
	m.polls++
	number := m.polls
	m.send(func() (_, _ func(), err error) {
		may, err := m.state.Entitlement(m.now, m.key)
		o, dismissal := m.state.DesiredState(m.key)
		if dismissal != nil {
			return nil, nil, dismissal
		}
		return func() { m.oracle.sawDesired(m, o, may) }, func() {
			if number == m.polls && err == nil {
				m.desired = o
			}
		}, err
	})
}

func (m *simMachine) work() {
	o := m.desired
	switch {
	case m.stage == member && m.fault == sound:
		m.doTasks()
	case m.stage == finished:
		m.commit()
	case m.stage == working && (o.Step != m.made || o.Fence != m.fence):
		m.stage, m.asking = fresh, false
	case m.stage == working && (o.Step == protocol.StepInit || o.Token != nil && o.Token.Attempt == m.attempt):
		m.stage = finished
		if o.Step == protocol.StepJoin && m.oracle.tokens[o.Machine.Name].Value != o.Token.Value {
			m.stage = fresh // Its token has been deleted, so kubeadm fails.
		}
	case m.stage == fresh && (o.Step == protocol.StepInit || o.Step == protocol.StepJoin):
		m.stage, m.made, m.fence, m.asking = working, o.Step, o.Fence, o.Step == protocol.StepJoin
		m.attempt++
		m.checkSkew()
	}
}

func (m *simMachine) commit() {
	fence, made, attempt := m.fence, m.made, m.attempt
	m.send(func() (_, _ func(), err error) {
		if n := m.state.roster.WithKey(m.key); m.unfenced && n != nil && m.role == "control-plane" && !n.Committed {
			m.state.record.Lease = &election.Lease{Key: m.key, Fence: fence}
			_ = m.state.election.Resume(m.now) // It fails only for a holder that has no record.
		}
		err = m.state.Commit(m.now, m.key, fence)
		return func() { m.oracle.sawCommit(m, made, fence, err) }, func() {
			switch {
			case m.stage != finished || m.attempt != attempt:
			case err == nil:
				m.stage, m.asking = member, false
			case protocol.CodeOf(err) == protocol.CodeLeaseLost:
				m.stage, m.asking = fresh, false
			}
		}, err
	})
}

func (m *simMachine) doTasks() {
	var results []protocol.TaskResult
	settled := map[string]protocol.TaskResult{}
	for _, c := range m.desired.Tasks {
		r, done := m.settled[c.ID]
		if !done {
			r = protocol.TaskResult{ID: c.ID, Node: c.Admission.Name}
			delete(m.oracle.tokens, r.Node)
			if c.Attempt != 0 {
				r.Token = &protocol.Token{Value: fmt.Sprint(r.Node, " ", m.Uint32()), Expires: m.now.Add(3 * time.Minute)}
				m.oracle.tokens[r.Node] = *r.Token
			}
		}
		results, settled[c.ID] = append(results, r), r
	}
	if m.settled = settled; results != nil {
		m.send(func() (_, _ func(), err error) { return nil, nil, m.state.Settle(m.now, m.key, results) })
	}
}

// oracle judges by what machines could see, not by the State's own records.
type oracle struct {
	founder *simMachine
	// holders has the machine that each fence was shown to, and newest the highest.
	holders   map[uint64]*simMachine
	newest    uint64
	members   int
	restoring bool
	// proxy is the version that an upgrade has given kube-proxy.
	proxy string
	// tokens are those that exist in the cluster, by node.
	tokens map[string]protocol.Token
}

func (o *oracle) sawDesired(m *simMachine, d protocol.DesiredState, may Entitlement) {
	if m.role != "control-plane" && (d.Step == protocol.StepInit || d.Fence != 0 || len(d.Tasks) > 0 || may.Authorities) ||
		m.role != "etcd" && may.Etcd || d.Step != "" && d.Machine.Role != m.role {
		fail("a grant to the wrong role: %s got %+v and %+v", m.role, d, may)
	}
	if d.Step == protocol.StepInit && o.founder != nil {
		fail("%s was told to init after the commit", m.hostname)
	}
	if d.Step == protocol.StepJoin && o.founder == nil {
		fail("%s was told to join before the commit", m.hostname)
	}
	if may.Authorities && d.Step == protocol.StepWait {
		fail("%s may have the CA keys without a lease", m.hostname)
	}
	if t := d.Token; t != nil && (d.Step != protocol.StepJoin || t.Value[:len(d.Machine.Name)+1] != d.Machine.Name+" ") {
		fail("%s got the token %q under %s", d.Machine.Name, t.Value, d.Step)
	}
	if d.Fence != 0 {
		if other := o.holders[d.Fence]; other != nil && other != m || d.Fence < o.newest {
			fail("fence %d went to %s after %d had been given out", d.Fence, m.hostname, o.newest)
		}
		o.holders[d.Fence], o.newest = m, d.Fence
	}
}

func (o *oracle) sawCommit(m *simMachine, made protocol.Step, fence uint64, err error) {
	if protocol.CodeOf(err) == protocol.CodeLeaseLost {
		m.happened["stale commit"] = true
		if m.committed == fence {
			fail("%s was told to wipe what it had committed", m.hostname)
		}
	}
	if err != nil || m.role != "control-plane" || m.committed == fence {
		return
	}
	if made == protocol.StepInit {
		if o.founder != nil {
			fail("two clusters: the inits of %s and %s were both committed", o.founder.hostname, m.hostname)
		}
		o.sawFounding(m)
		o.founder = m
	}
	if fence != o.newest && !m.unfenced {
		fail("two joins at once: %s committed under fence %d after %d had been given out", m.hostname, fence, o.newest)
	}
	m.committed = fence
	if o.members++; o.members > m.manifest.Count(manifests.ControlPlane) {
		fail("%d control planes committed", o.members)
	}
}

// checkLeases looks at one moment, where the oracle looks at what was seen.
func (w *world) checkLeases() {
	leases := 0
	for _, n := range w.state.roster.Infra() {
		if step := w.state.election.Step(n); step == protocol.StepInit || step == protocol.StepJoin {
			leases++
		}
	}
	if leases > 1 {
		fail("%d control planes have a lease at once", leases)
	}
}
