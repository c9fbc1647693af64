package agent

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

type desiredInput = control.Input[protocol.DesiredState]

// desiredStore keeps the settings that the machine runs apart from those that it was sent.
type desiredStore struct {
	status *control.Status
	memory *memory
	// desired starts as the remembered state, which has no Step.
	desired control.Value[protocol.DesiredState]
	// received is the state as it came. Its settings reach desired only in an ApplyStep.
	received control.Value[protocol.DesiredState]

	mu sync.Mutex
}

func newDesiredStore(status *control.Status, m *memory) *desiredStore {
	s := &desiredStore{status: status, memory: m}
	s.desired.Set(m.Get().DesiredState)
	s.reportParts()
	return s
}

// take is for each answer of the rendezvous.
func (s *desiredStore) take(o protocol.DesiredState) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.publish(o, func(f *facts) {
		// A Node settles at its init or join.
		if !f.Settled && o.Parts != nil && len(o.ControlPlanes) > 0 && (!o.Machine.InKubernetes() || inOwnEtcd(o)) {
			f.Settled, f.DesiredState = true, lasting(o)
		}
	})
	if err == nil {
		s.received.Set(o)
	}
	return err
}

// settle records that the machine runs the settings in o.
func (s *desiredStore) settle(o protocol.DesiredState) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.publish(s.received.Get(), func(f *facts) { f.Settled, f.DesiredState, f.Undo = o.Parts != nil, lasting(o), nil })
}

func (s *desiredStore) publish(o protocol.DesiredState, first func(*facts)) error {
	if err := s.memory.remember(func(f *facts) {
		if first(f); f.Settled {
			o = change.Hold(f.DesiredState, o)
		}
		f.DesiredState = lasting(o)
	}); err != nil {
		return err
	}
	s.desired.Set(o)
	s.reportParts()
	return nil
}

func (s *desiredStore) reportParts() {
	if f := s.memory.Get(); f.Settled {
		s.status.Report.Update(func(r *protocol.Report) { r.Parts = f.DesiredState.Parts })
	}
}

// settleForKubeadm gives each try at an init or a join the newest settings, and keeps those from then on.
func (s *desiredStore) settleForKubeadm(asked protocol.DesiredState) (protocol.DesiredState, error) {
	s.mu.Lock()
	o := s.received.Get()
	s.mu.Unlock()
	if o.Step != asked.Step || o.Fence != asked.Fence {
		return o, errWithdrawn
	}
	if f := s.memory.Get(); f.Settled && inOwnEtcd(o) && o.Parts != nil {
		// That etcd runs already, and restarts only in an ApplyStep of its own.
		o.Parts = maps.Clone(o.Parts)
		o.Cluster.Etcd, o.Parts[protocol.PartEtcd] = f.DesiredState.Cluster.Etcd, f.DesiredState.Parts[protocol.PartEtcd]
	}
	return o, s.settle(o)
}

// inOwnEtcd reports whether the machine is a member of an etcd that kubeadm does not run.
func inOwnEtcd(o protocol.DesiredState) bool {
	return slices.ContainsFunc(o.Etcd, func(p protocol.Peer) bool { return p.Name == o.Machine.Name })
}

func sameSettings(a, b protocol.DesiredState) bool {
	return reflect.DeepEqual(a.Cluster, b.Cluster) && reflect.DeepEqual(a.Secrets, b.Secrets) && reflect.DeepEqual(a.Machine.Settings, b.Machine.Settings)
}

func named(o protocol.DesiredState) bool { return o.Machine.Name != "" }
