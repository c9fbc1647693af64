package formation

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// progress is the stored part of a node's last report. A heartbeat that leaves
// it the same costs no write.
type progress struct {
	Phase     protocol.Phase `json:"phase"`
	Since     time.Time      `json:"since"`
	Error     string         `json:"error,omitempty"`
	BootID    string         `json:"bootID,omitempty"`
	Attempt   uint64         `json:"attempt,omitempty"`
	Serving   bool           `json:"serving,omitempty"`
	EtcdReady bool           `json:"etcdReady,omitempty"`
	// Moved is the address that the node has, when it could not become the admitted one.
	Moved  netip.Addr      `json:"moved,omitzero"`
	Booted protocol.Booted `json:"booted,omitzero"`
}

// Report takes a node's word on where it stands, and renews its lease.
func (s *State) Report(now time.Time, key string, r protocol.Report) error {
	defer s.advance(now)
	n, err := s.hear(now, key)
	if err != nil {
		return err
	}
	if s.holds(n) && r.Fence == s.cluster.Lease.Fence {
		s.cluster.Lease.renewed = now
	}
	p := progress{
		Phase: r.Phase, Since: n.Since, Error: r.Error, BootID: r.BootID, Attempt: r.Attempt, Serving: r.Serving,
		EtcdReady: r.EtcdReady || r.Phase == protocol.PhaseReady && !n.inKubernetes() && n.Member,
		Moved:     s.follow(n, r.Address),
		Booted:    cmp.Or(r.Booted, n.Booted),
	}
	if p.Phase != n.Phase || p.BootID != n.BootID {
		p.Since = now
		n.leave(p.BootID)
	}
	if n.Committed {
		p.Attempt = 0
	} else if p.Attempt != 0 && p.BootID == n.BootID {
		// A report that arrives late must not take away the current attempt's token.
		p.Attempt = max(p.Attempt, n.Attempt)
	}
	n.reported = now
	if p != n.progress {
		n.progress = p
		s.save(n)
	}
	s.sawBooted(n)
	s.tend(n)
	s.noteChange(n, r)
	s.noteCertificates(n, r.Certificates)

	wasOff := n.clockOff()
	if !r.Time.IsZero() {
		n.skew = r.Time.Sub(now)
	}
	if n.detail != r.Detail || n.addons != r.Addons || n.clockOff() != wasOff {
		n.detail, n.addons = r.Detail, r.Addons
		s.pending.Status = true
	}
	if r.Log != "" && n.wantLog {
		n.wantLog = false
		s.wake(n)
	}
	return nil
}

// maxSkew is well inside the five minutes by which kubeadm backdates certificates.
const maxSkew = 2 * time.Minute

func (n *node) clockOff() bool { return n.skew.Abs() > maxSkew }

// follow makes address the node's, or returns it if that cannot be.
func (s *State) follow(n *node, address netip.Addr) netip.Addr {
	if !address.IsValid() || address == n.Address {
		return netip.Addr{}
	}
	if s.addressFixed(n) || s.checkAddress(n, address, nil) != nil {
		return address
	}
	s.note("moved", n.Name, "from %s to %s", n.Address, address)
	n.Address = address
	s.wakeForNFS(n)
	s.save(n)
	if n.plays(manifests.LB) {
		s.pending.WakeAll = true
	}
	if n.Committed || n.Minted != 0 {
		// Once minted, a token is lost by this task, and the node gets another.
		s.addTask(n)
	}
	return netip.Addr{}
}

// addressFixed reports whether certificates or etcd's member list may hold the address.
func (s *State) addressFixed(n *node) bool {
	return s.plan.nodes[n.Name].IP.IsValid() ||
		n.plays(manifests.ControlPlane) && (n.Committed || s.holds(n) || s.halfJoined(n)) ||
		n.Member && s.etcdFixed()
}
