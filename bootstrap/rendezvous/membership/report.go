package membership

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// maxSkew is well inside the five minutes by which kubeadm backdates certificates.
const maxSkew = 2 * time.Minute

// silencesPerTick is small, since the records of one event are one write and a whole cluster may go silent at once.
const silencesPerTick = 16

// storedProblems keeps the record of a silent node small.
const storedProblems = 4

// Progress is the stored part of a node's last report. A heartbeat that leaves
// it the same costs no write.
type Progress struct {
	Phase protocol.Phase `json:"phase"`
	// Held stands in for a ready that the rest of the report belies. Since is when the ShownPhase began.
	Held      protocol.Phase `json:"held,omitempty"`
	Since     time.Time      `json:"since"`
	Error     string         `json:"error,omitempty"`
	BootID    string         `json:"bootID,omitempty"`
	Attempt   uint64         `json:"attempt,omitempty"`
	Serving   bool           `json:"serving,omitempty"`
	EtcdReady bool           `json:"etcdReady,omitempty"`
	Guarded   bool           `json:"guarded,omitempty"`
	// Moved is the address that the node has, when it could not become the admitted one.
	Moved  netip.Addr      `json:"moved,omitzero"`
	Booted protocol.Booted `json:"booted,omitzero"`

	Revocations protocol.RevocationReport `json:"revocations,omitzero"`
}

// ShownPhase is the phase that people see.
func (p Progress) ShownPhase() protocol.Phase { return cmp.Or(p.Held, p.Phase) }

func (n *Node) held(report protocol.Report) protocol.Phase {
	works := (report.Serving || !n.Plays(manifests.ControlPlane)) && !slices.ContainsFunc(report.Problems, func(p protocol.Problem) bool { return p.Unready })
	switch was := n.ShownPhase(); {
	case report.Phase != protocol.PhaseReady || works:
		return ""
	case report.BootID == n.BootID && (was == protocol.PhaseReady || was == protocol.PhaseNotReady):
		return protocol.PhaseNotReady
	}
	return protocol.PhaseStarting
}

// Unguarded reports whether n is known to run an image that has no firewall.
func (n *Node) Unguarded() bool {
	return !n.Guarded && (n.Phase == protocol.PhaseReady || n.Phase == protocol.PhaseNotReady)
}

// ClockOff reports whether others may refuse n's certificates.
func (n *Node) ClockOff() bool { return n.Skew.Abs() > maxSkew }

// Hear notes a sign of life.
func (r *Roster) Hear(now time.Time, n *Node) {
	if !n.Live() {
		r.Touch(n)
	} else if n.Missed {
		r.journal.StatusChanged()
	}
	n.Seen, n.Heard, n.Silent, n.Called, n.Missed = now, true, false, time.Time{}, false
	n.Claimed, n.Cleared = time.Time{}, false
	if n.Absent || n.LastSilence != nil {
		n.Absent, n.LastSilence, n.LastSighting = false, nil, nil
		r.Save(n)
	}
}

// Heartbeat is shorter for the few whose silence others must act on.
func (r *Roster) Heartbeat(n *Node) time.Duration {
	beat := min(r.lease/4, 30*time.Second)
	if n.HoldsKeys() {
		beat = min(r.lease/6, 10*time.Second)
	}
	return max(beat.Truncate(time.Second), time.Second)
}

// NoteSilence marks a node that has missed three heartbeats.
func (r *Roster) NoteSilence(now time.Time, n *Node) {
	if !n.Silent && now.Sub(n.Seen) > 3*r.Heartbeat(n) {
		n.Silent = true
		r.Touch(n)
	}
}

// Tick calls those whose heartbeat is late, and stores since when each is silent, with its last words.
func (r *Roster) Tick(now time.Time) {
	room := silencesPerTick
	r.RollCall().Awaited(now, now)
	for n := range r.All() {
		if now.Sub(n.Seen) > r.Heartbeat(n)+lateBeat {
			r.RollCall().call(now, n)
		}
		if r.NoteSilence(now, n); n.Silent && n.LastSilence == nil && room > 0 {
			n.LastSilence = new(n.Silence())
			if last := n.Sighting; !last.Time.IsZero() {
				last.Problems = last.Problems[:min(len(last.Problems), storedProblems)]
				n.LastSighting = &last
			}
			r.journal.Put(nodeRecord+n.Name, n)
			room--
		}
	}
}

// Silence is zero for a node that is live.
func (n *Node) Silence() protocol.Silence {
	switch {
	case n.Live():
		return protocol.Silence{}
	case n.LastSilence != nil:
		return *n.LastSilence
	}
	return protocol.Silence{Since: n.Seen, Longer: !n.Heard}
}

// Gone is a longer silence, after which a node's place may go to another.
func (r *Roster) Gone(now time.Time, n *Node) bool { return now.Sub(n.Seen) >= r.lease }

// Report takes a node's word on where it stands. An address other than the admitted one is kept as Moved.
func (r *Roster) Report(now time.Time, n *Node, report protocol.Report) {
	p := Progress{
		Phase: report.Phase, Held: n.held(report), Since: n.Since, Error: withoutOutage(report.Error), BootID: report.BootID, Attempt: report.Attempt, Serving: report.Serving,
		EtcdReady: report.EtcdReady || report.Phase == protocol.PhaseReady && !n.InKubernetes() && n.Member,
		Guarded:   report.Guarded,
		Booted:    cmp.Or(report.Booted, n.Booted),
	}
	p.Revocations = report.Revocations
	if report.Address != n.Address {
		p.Moved = report.Address
	}
	if p.ShownPhase() != n.ShownPhase() || p.BootID != n.BootID {
		p.Since = now
		n.endPhase(p.BootID)
	}
	if n.Committed {
		p.Attempt = 0
	} else if p.Attempt != 0 && p.BootID == n.BootID {
		// A report that arrives late must not take away the current attempt's token.
		p.Attempt = max(p.Attempt, n.Attempt)
	}
	if version := cmp.Or(p.Booted.Kubernetes, n.Kubernetes); p != n.Progress || version != n.Kubernetes {
		n.Progress, n.Kubernetes = p, version
		r.Save(n)
	}
	r.observe(now, n, report)
}

// withoutOutage drops a node's complaint that it cannot reach the rendezvous, which the report's arrival refutes.
// The node takes it back only when a poll ends, up to PollWait later. Each failure begins with "TASK: ".
func withoutOutage(failures string) string {
	dropping := false
	return strings.Join(slices.DeleteFunc(strings.Split(failures, "; "), func(part string) bool {
		continues := strings.HasPrefix(part, "at https://") || !strings.Contains(part, ": ")
		dropping = dropping && continues || strings.HasPrefix(part, "reaching the rendezvous: calling the rendezvous at ")
		return dropping
	}), "; ")
}

func (r *Roster) observe(now time.Time, n *Node, report protocol.Report) {
	wasOff := n.ClockOff()
	if n.Reported = now; !report.Time.IsZero() {
		n.Skew = report.Time.Sub(now)
	}
	if n.ClockOff() != wasOff || !slices.Equal(n.Sighting.Problems, report.Problems) {
		r.journal.StatusChanged()
	}
	n.Sighting = protocol.Sighting{Time: now, SkewSeconds: n.Skew.Round(time.Millisecond).Seconds(), Problems: report.Problems, Vitals: report.Vitals}
	// A node that has just started has yet to read them.
	same := func(a, b protocol.Certificate) bool { return a.Name == b.Name && a.Expires.Equal(b.Expires) }
	if len(report.Certificates) > 0 && !slices.EqualFunc(n.Certificates, report.Certificates, same) {
		n.Certificates = report.Certificates
		r.journal.Put(nodeRecord+n.Name, n)
	}
	r.journal.Show(&n.Detail, report.Detail)
	r.journal.Show(&n.Addons, report.Addons)
	if report.Log != "" && n.WantLog {
		n.WantLog = false
		r.journal.Wake(n.Key)
	}
}
