package formation

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

type stage int

const (
	fresh stage = iota
	working
	finished
	member
)

// simMachine behaves as kiln-boot does, and trusts orders that may be stale.
type simMachine struct {
	*world
	role, hostname, key string
	address             netip.Addr
	asleepUntil         time.Time
	// committed is the fence of its accepted commit, which it may not know of.
	committed uint64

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

	// These are lost at a reboot.
	boot    int
	polls   int
	orders  protocol.DesiredState
	asking  bool
	settled map[string]protocol.TaskResult
}

func (m *simMachine) reboot() {
	m.boot++
	m.slots.leaveTrial()
	m.orders, m.asking, m.settled = protocol.DesiredState{}, false, nil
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
					m.enrolled, m.orders = false, protocol.DesiredState{}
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
		_, err = m.state.Enrol(m.now, Application{
			Key: m.key, Claim: protocol.Claim{Cluster: "demo", Generation: 1, Role: m.role},
			Enrolment: protocol.Enrolment{Hostname: m.hostname, Address: m.address, Kubernetes: m.version()},
		})
		return nil, func() { m.enrolled = m.enrolled || err == nil }, err
	})
}

func (m *simMachine) report() {
	r := protocol.Report{Phase: protocol.PhaseWaiting, BootID: fmt.Sprint(m.boot), Fence: m.orders.Fence}
	r.Booted = booted(m.version())
	r.Booted.OnTrial = m.slots.trial > 0
	if m.asking {
		r.Attempt = m.attempt
	}
	if m.stage == member || m.role == "etcd" && len(m.orders.Etcd) > 0 {
		r.Phase, r.Serving = protocol.PhaseReady, m.role == "control-plane"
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
		return func() { m.oracle.sawOrders(m, o, may) }, func() {
			if number == m.polls && err == nil {
				m.orders = o
			}
		}, err
	})
}

func (m *simMachine) work() {
	o := m.orders
	switch {
	case m.stage == member:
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
	for _, c := range m.orders.Tasks {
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

func (o *oracle) sawOrders(m *simMachine, orders protocol.DesiredState, may Entitlement) {
	if m.role != "control-plane" && (orders.Step == protocol.StepInit || orders.Fence != 0 || len(orders.Tasks) > 0 || may.Authorities) ||
		m.role != "etcd" && may.Etcd || orders.Step != "" && orders.Machine.Role != m.role {
		fail("a grant to the wrong role: %s got %+v and %+v", m.role, orders, may)
	}
	if orders.Step == protocol.StepInit && o.founder != nil {
		fail("%s was told to init after the commit", m.hostname)
	}
	if orders.Step == protocol.StepJoin && o.founder == nil {
		fail("%s was told to join before the commit", m.hostname)
	}
	if may.Authorities && orders.Step == protocol.StepWait {
		fail("%s may have the CA keys out of turn", m.hostname)
	}
	if t := orders.Token; t != nil && (orders.Step != protocol.StepJoin || t.Value[:len(orders.Machine.Name)+1] != orders.Machine.Name+" ") {
		fail("%s got the token %q under %s", orders.Machine.Name, t.Value, orders.Step)
	}
	if orders.Fence != 0 {
		if other := o.holders[orders.Fence]; other != nil && other != m || orders.Fence < o.newest {
			fail("fence %d went to %s after %d had been given out", orders.Fence, m.hostname, o.newest)
		}
		o.holders[orders.Fence], o.newest = m, orders.Fence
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

// checkTurns looks at one moment, where the oracle looks at what was seen.
func (w *world) checkTurns() {
	turns := 0
	for _, n := range w.state.core {
		if step := w.state.step(n); step == protocol.StepInit || step == protocol.StepJoin {
			turns++
		}
	}
	if turns > 1 {
		fail("%d control planes have a turn at once", turns)
	}
}
