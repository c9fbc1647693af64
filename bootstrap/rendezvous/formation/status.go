package formation

import (
	"fmt"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
)

// Status describes the cluster, without Revision and Time.
func (v View) Status() protocol.Status {
	status := protocol.Status{
		Cluster:    v.ClusterName(),
		Founder:    v.election.Founder(),
		Expected:   v.roster.Spec().Machines,
		Addons:     v.apply.AddonStatus(),
		Rollout:    v.upgrade.Status(),
		Change:     v.apply.Status(),
		Mistakes:   v.apply.Mistakes(),
		Nodes:      make([]protocol.NodeStatus, 0, v.roster.Len()),
		Applicants: v.admission.Applicants(),
		OtherCA:    v.admission.OtherCA.Status(),
	}
	status.Health, status.Advice = v.health()
	for _, n := range v.roster.Sorted() {
		described := v.describe(n)
		status.Nodes = append(status.Nodes, described)
		if described.Ready {
			status.Ready++
		}
	}
	return status
}

func (v View) health() (protocol.Health, string) {
	switch {
	case v.roster.Wiped():
		return protocol.HealthWiped, "every machine was removed; for a new cluster, use a new state folder"
	case v.Restoring():
		return protocol.HealthRestoring, fmt.Sprintf("from the backup of %s; %s", v.election.Snapshot().Taken.UTC().Format(time.RFC3339), v.election.Waiting())
	case !v.Formed():
		return protocol.HealthForming, v.election.Waiting()
	case v.roster.Serving():
		return protocol.HealthRunning, ""
	case slices.ContainsFunc(v.roster.Infra(), func(n *membership.Node) bool { return n.ControlPlane() && !n.Heard && !shownSilent(n) }):
		return protocol.HealthUnknown, "the rendezvous has just started, and has yet to hear from a control plane whose API server is ready"
	case v.core.Gate.QuorumLost():
		alive, all := v.core.Gate.Voters()
		if all == 1 {
			return protocol.HealthQuorumLost, "etcd's only member is gone or silent. Bring it back; if it is lost for good, a restore is needed (kiln restore)"
		}
		return protocol.HealthQuorumLost, fmt.Sprintf("only %d of etcd's %d members are alive, which is no quorum. Bring the others back; if they are lost for good, a restore is needed (kiln restore)", alive, all)
	case slices.ContainsFunc(v.roster.Infra(), v.founding):
		return protocol.HealthForming, fmt.Sprintf("waiting for the API server of %s to be ready", v.election.Founder())
	}
	for _, n := range v.roster.InfraWhere(v.election.HalfJoined) {
		if n.Silent {
			return protocol.HealthDown, fmt.Sprintf("no API server is ready, and %s went silent while joining. If etcd counts it as a member, bring it back; if it is lost for good, a restore is needed", n.Name)
		}
	}
	if !slices.ContainsFunc(v.roster.Infra(), func(n *membership.Node) bool { return n.ControlPlane() && !shownSilent(n) }) {
		return protocol.HealthDown, "no API server is ready, and no control plane reports. Bring one back; if all are lost for good, a restore is needed (kiln restore)"
	}
	return protocol.HealthDown, "no API server is ready; if that lasts, read a control plane's log with kiln node logs"
}

// founding tells the founder's first start from a reboot: only through an API server can it have been recorded.
func (v View) founding(n *membership.Node) bool {
	hasTask, onlyRelabels := v.core.Tasks.Outstanding(n)
	return n.Name == v.election.Founder() && n.Live() && hasTask && !onlyRelabels && (n.Phase == protocol.PhaseInit || n.Phase == protocol.PhaseStarting)
}

// shownSilent lasts across a restart, unlike the silence that decisions go by, whose time starts afresh.
func shownSilent(n *membership.Node) bool { return n.Silent || n.LastSilence != nil }

func (v View) describe(n *membership.Node) protocol.NodeStatus {
	d := protocol.NodeStatus{
		Name: n.Name, Role: n.Role, Runs: n.Runs, Address: n.Address, Key: membership.ShortKey(n.Key), Kubernetes: n.Kubernetes,
		Step: v.election.Step(n), Phase: n.Phase, Since: n.Since, Detail: n.Detail, BootID: n.BootID,
		Serving: n.Serving && n.Live(), Silent: shownSilent(n), Silence: n.Silence(), Error: n.Error, Advice: v.advice(n),
		Removal: v.removal.Progress(n), Upgrade: v.upgrade.Progress(n), Slots: n.Booted.Slots, Certificates: n.Certificates,
	}
	if n.Phase == protocol.PhaseReady {
		// After a reboot the first poll comes before the first report, and must
		// not make the last boot's readiness look fresh.
		d.Seen = n.Reported
	} else if n.Heard {
		d.Seen = n.Seen
	}
	switch hasTask, onlyRelabels := v.core.Tasks.Outstanding(n); {
	case d.Step == protocol.StepWait && (d.Phase == protocol.PhaseWaiting || d.Detail == ""):
		d.Detail = v.reason(n)
	case !hasTask || onlyRelabels:
	case n.Minted != 0:
		d.Detail = "waiting for a control plane to mint its token"
	case d.Phase == protocol.PhaseReady:
		d.Phase, d.Detail = protocol.PhaseStarting, "waiting for a control plane to record it and delete its token"
	}
	if d.Phase == protocol.PhaseReady && n.ControlPlane() && n.Live() && !n.Serving {
		d.Phase, d.Detail = protocol.PhaseNotReady, "its API server is not ready"
	}
	d.Ready = d.Phase == protocol.PhaseReady && d.Step == protocol.StepRun && n.Live()
	return d
}

// reason says what a node waits for. A worker's stays the same until the
// cluster forms, so that thousands need not be woken for the election.
func (v View) reason(n *membership.Node) string {
	switch holder := v.election.Holder(); {
	case v.upgrade.Bars(n):
		return v.upgrade.WhyBarred(n)
	case !n.HoldsKeys():
		return "waiting for the first control plane"
	case !v.Formed():
		return v.election.Waiting()
	case holder != nil:
		return fmt.Sprintf("waiting while %s joins", holder.Name)
	case v.core.Gate.QuorumLost():
		return "etcd has lost its quorum; unless its members come back, a restore is needed"
	case !v.roster.Serving():
		return "waiting for an API server to be ready"
	case v.apply.JoinsBehind():
		return "waiting for kiln apply to finish with the control planes, whose settings a join copies"
	}
	return "waiting for its turn to join"
}

func (v View) advice(n *membership.Node) (advice []string) {
	add := func(format string, args ...any) { advice = append(advice, fmt.Sprintf(format, args...)) }
	switch {
	case !shownSilent(n):
	case v.Formed() && !v.roster.Serving():
		// A removal would be refused, and the cluster's own advice has the remedy.
		add("it has stopped reporting: check its power, network and console")
	default:
		add("it has stopped reporting: check its power, network and console, or if it is gone for good, run kiln node remove %s", n.Name)
	}
	if n.ClockOff() {
		side := "ahead of"
		if n.Skew < 0 {
			side = "behind"
		}
		add("its clock is %s %s the rendezvous', so certificates may be refused: set right whichever clock is wrong", n.Skew.Abs().Round(time.Second), side)
	}
	if text := v.upgrade.Advice(n); text != "" {
		add("%s", text)
	}
	if n.Moved.IsValid() {
		if v.admission.AddressFixed(n) {
			add("its address changed from %s to %s, but the cluster knows it by the first: give that back, with a static address or a DHCP reservation", n.Address, n.Moved)
		} else {
			add("its address changed from %s to %s, which is reserved or another machine's: give it another", n.Address, n.Moved)
		}
	}
	if n.Error != "" && advice == nil {
		add("it keeps trying; kiln node logs %s shows more", n.Name)
	}
	for _, c := range n.Certificates {
		// Kubelets renew as late as with a tenth of the life left.
		if c.Expires.Sub(n.Reported) < v.CertificateLife()/12 {
			add("its certificate %s, valid until %s, should have been renewed: kiln node logs %s shows why it was not", c.Name, c.Expires.UTC().Format(time.RFC3339), n.Name)
		}
	}
	return advice
}
