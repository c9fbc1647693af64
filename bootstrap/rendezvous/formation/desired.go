package formation

import (
	"fmt"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// DesiredState returns what is wanted of the holder of key, without Revision and
// Time. They share memory with the State that no event writes to.
func (s *State) DesiredState(key string) (protocol.DesiredState, error) {
	n, err := s.find(key)
	if err != nil {
		return protocol.DesiredState{}, err
	}
	if n.dismissed() || s.cluster.Wiped {
		return protocol.DesiredState{}, errWipe
	}
	o := protocol.DesiredState{
		Step:        s.step(n),
		Heartbeat:   int(s.heartbeat(n) / time.Second),
		ClusterName: s.plan.Name,
		Cluster:     s.plan.Cluster,
		Token:       n.Token,
		WantLog:     n.wantLog,
	}
	o.Machine, _ = s.plan.machine(n.Name, n.Role)
	o.Machine.IP = n.Address
	if s.trusts(n) {
		o.Secrets = s.plan.Secrets
	} else if n.inKubernetes() {
		o.Secrets = s.plan.nodeSecrets
	}
	if o.Step == protocol.StepWait {
		o.Reason = s.reason(n)
	}
	if s.holds(n) {
		o.Fence = s.cluster.Lease.Fence
	}
	etcdFixed := s.etcdFixed()
	for _, peer := range s.core {
		if peer.plays(manifests.ControlPlane) && peer.Committed {
			o.ControlPlanes = append(o.ControlPlanes, protocol.Peer{Name: peer.Name, Address: peer.Address, Access: s.plan.nodes[peer.Name].AccessIP})
		}
		if peer.plays(manifests.LB) {
			o.Balancers = append(o.Balancers, peer.peer())
		}
		if peer.Member && etcdFixed {
			o.Etcd = append(o.Etcd, peer.peer())
		}
	}
	s.orderAddons(n, &o)
	s.orderChange(n, &o)
	if n == s.doer {
		o.Tasks = s.batch()
	}
	s.addLifecycle(n, &o)
	s.orderUpgrade(n, &o)
	return o, nil
}

func (n *node) peer() protocol.Peer { return protocol.Peer{Name: n.Name, Address: n.Address} }

func (s *State) step(n *node) protocol.Step {
	switch {
	case n.Committed:
		return protocol.StepRun
	case !n.inKubernetes():
		if n.Member && !s.etcdFixed() {
			return protocol.StepWait
		}
		return protocol.StepRun
	case s.holds(n) && !s.Formed():
		return protocol.StepInit
	case s.holds(n), s.Formed() && !n.plays(manifests.ControlPlane) && !s.barred(n):
		return protocol.StepJoin
	}
	return protocol.StepWait
}

// wrongVersion holds back a node whose image lacks the cluster's container images.
func (s *State) wrongVersion(n *node) bool {
	return n.inKubernetes() && n.Kubernetes != s.plan.Image.Kubernetes
}

// reason says what a node waits for. A worker's stays the same until the
// cluster forms, so that thousands need not be woken for the election.
func (s *State) reason(n *node) string {
	switch {
	case s.barred(n):
		return s.versionReason(n)
	case !n.capped():
		return "waiting for the first control plane"
	case s.cluster.Lease != nil && s.Formed():
		return fmt.Sprintf("waiting while %s joins", s.byKey[s.cluster.Lease.Key].Name)
	case !s.Formed():
		return s.beforeInit()
	case s.quorumLost():
		return "etcd has lost its quorum; unless its members come back, a restore is needed"
	case !s.serving():
		return "waiting for an API server to be ready"
	case s.joinsBehind():
		return "waiting for kiln apply to finish with the control planes, whose settings a join copies"
	}
	return "waiting for its turn to join"
}

func (s *State) beforeInit() string {
	if l := s.cluster.Lease; l != nil {
		return fmt.Sprintf("waiting while %s runs kubeadm init", s.byKey[l.Key].Name)
	}
	if s.held != "" {
		return s.held
	}
	if len(s.etcdMembers()) < s.plan.etcd {
		return fmt.Sprintf("waiting for etcd's machines, of which %d of %d have enrolled", len(s.etcdMembers()), s.plan.etcd)
	}
	if names := s.unreadyEtcd(); names != nil {
		return "waiting for etcd to be ready on " + strings.Join(names, ", ")
	}
	return "waiting for a control plane to enrol"
}

// AskLog sets whether the named node's orders ask for its log, and returns its key.
func (s *State) AskLog(name string, want bool) (key string, err error) {
	n := s.byName[name]
	if n == nil {
		return "", unknownNode(name)
	}
	if want && n.silent {
		return "", refusef("%s is silent, so it cannot send its log; look at its console", name)
	}
	n.wantLog = want
	s.wake(n)
	return n.Key, nil
}

func unknownNode(name string) error {
	return invalidf("there is no node named %q; kiln status lists them", name)
}
