package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
)

// shownSilent lasts across a restart, unlike the silence that decisions go by, whose time starts afresh.
func shownSilent(n *membership.Node) bool { return n.Silent || n.LastSilence != nil }

// unreported is true of a member whose first poll since the rendezvous started has come before
// its first report. Its stored phase may be old, and its problems are not stored at all.
func unreported(n *membership.Node) bool {
	return n.Live() && n.Reported.IsZero() && (n.Phase == protocol.PhaseReady || n.Phase == protocol.PhaseNotReady)
}

// known reports whether what n last said holds now.
func known(n *membership.Node) bool { return n.Answers() && !unreported(n) }

// JudgeNode adds to a node's description whether it is ready, and what is wrong with it.
func (m Model) JudgeNode(n *membership.Node, d *protocol.NodeStatus) {
	d.Serving, d.Silent, d.Silence = n.Serving && known(n), shownSilent(n), n.Silence()
	if n.Live() && !known(n) {
		d.Silence = protocol.Silence{Since: n.Seen, Longer: !n.Missed}
	}
	d.Ready = d.Phase == protocol.PhaseReady && d.Step == protocol.StepRun && known(n) && (n.Serving || !n.ControlPlane())
	if n.Held != "" {
		d.Detail = whyHeld(n)
	}

	d.Problems = slices.Concat(m.absence(n, *d), m.mismatches(n))
	// What a node said before it went may be over. kiln node show has it.
	if n.Answers() {
		d.Problems = append(d.Problems, n.Sighting.Problems...)
	}
	explained := slices.ContainsFunc(d.Problems, isFault)
	if d.Phase == protocol.PhaseNotReady && known(n) && !explained && n.Error == "" {
		d.Problems = append(d.Problems, protocol.Problem{
			Kind: protocol.ProblemNotReady, Since: d.Since, Message: "it is not ready: " + cmp.Or(d.Detail, "it gives no reason"), Remedy: "if that lasts, see kiln node logs " + n.Name,
		})
	}
	for i, p := range d.Problems {
		if d.Problems[i] = forNode(p, n.Name); isFault(p) {
			d.Advice = append(d.Advice, advice(d.Problems[i]))
		}
	}
	if n.Error != "" {
		failure := protocol.Problem{Kind: protocol.ProblemError, Message: "last error: " + n.Error}
		if !explained {
			failure.Remedy = fmt.Sprintf("it keeps trying; kiln node logs %s shows more", n.Name)
			d.Advice = append(d.Advice, failure.Remedy)
		}
		d.Problems = append(d.Problems, failure)
	}
}

// Last is what n said last, even before a restart of the rendezvous if it was silent by then.
func Last(n *membership.Node) protocol.Sighting {
	last := n.Sighting
	if last.Time.IsZero() && n.LastSighting != nil {
		last = *n.LastSighting
	}
	last.Problems = slices.Clone(last.Problems)
	for i, p := range last.Problems {
		last.Problems[i] = forNode(p, n.Name)
	}
	return last
}

func forNode(p protocol.Problem, name string) protocol.Problem {
	p.Remedy = strings.ReplaceAll(p.Remedy, protocol.ThisNode, name)
	return p
}

func whyHeld(n *membership.Node) string {
	for _, p := range n.Sighting.Problems {
		if p.Unready {
			return p.Subject + " is down"
		}
	}
	if n.ControlPlane() && !n.Serving {
		return "its API server is not ready"
	}
	return ""
}

func (m Model) absence(n *membership.Node, d protocol.NodeStatus) []protocol.Problem {
	p := protocol.Problem{Kind: protocol.ProblemSilent, Since: d.Silence.Since, Remedy: "check its power, network and console"}
	switch {
	case n.Dismissed() || m.Roster.Wiped():
		return nil
	case d.Silent:
		p.Message = "it has stopped reporting"
		// Otherwise a removal would be refused, and the cluster's own problem has the remedy.
		if n.Leaving == nil && (!m.Election.Formed() || m.Roster.Serving()) {
			p.Remedy += ", or if it is gone for good, run kiln node remove " + n.Name
		}
	case n.Missed && !n.UpgradeAt(protocol.UpgradeReboot) && n.Rebooting == nil:
		p.Message, p.Remedy = "it does not answer", "unless it is restarting, "+p.Remedy
	default:
		return nil
	}
	return []protocol.Problem{p}
}

// mismatches are what only the rendezvous can see, by comparing a node with the cluster.
func (m Model) mismatches(n *membership.Node) (all []protocol.Problem) {
	add := func(kind protocol.ProblemKind, remedy, format string, args ...any) {
		all = append(all, protocol.Problem{Kind: kind, Message: fmt.Sprintf(format, args...), Remedy: remedy})
	}
	if n.ClockOff() {
		side := "ahead of"
		if n.Skew < 0 {
			side = "behind"
		}
		add(protocol.ProblemClock, "set right whichever clock is wrong", "its clock is %s %s the rendezvous', so certificates may be refused", n.Skew.Abs().Round(time.Second), side)
	}
	if n.CannotEncrypt() && m.Roster.Spec().Manifest.Cluster.Network.Encrypted() {
		add(protocol.ProblemSecurity, "run kiln build and kiln upgrade", "its image cannot encrypt, so its pods reach only other such nodes, in plain text")
	}
	if n.Level == 0 && n.BootID != "" && len(m.Roster.Spec().Machine(n.Name, n.Role).Disks) > 0 {
		add(protocol.ProblemDisk, "run kiln build and kiln upgrade", "its image ignores its data disks")
	}
	if message, remedy := m.Upgrade.Mismatch(n); message != "" {
		add(protocol.ProblemImage, remedy, "%s", message)
	}
	if message := m.Revocation.Gap(n); message != "" {
		all = append(all, protocol.Problem{Kind: protocol.ProblemSecurity, Notice: true, Message: message, Remedy: "run kiln upgrade"})
	}
	if admission.HasAPIAddress(m.Roster.Spec(), n, n.Address) {
		add(protocol.ProblemAddress, "take the address out of the API's settings", "its address is one that the API server goes by, so its kubelet gets no new serving certificate")
	}
	switch {
	case !n.Moved.IsValid():
	case m.Admission.AddressFixed(n):
		add(protocol.ProblemAddress, "give that back, with a static address or a DHCP reservation", "its address changed from %s to %s, but the cluster knows it by the first", n.Address, n.Moved)
	default:
		add(protocol.ProblemAddress, "give it another", "its address changed from %s to %s, which is reserved or another machine's", n.Address, n.Moved)
	}
	for _, c := range n.Certificates {
		// Kubelets renew as late as with a tenth of the life left.
		if c.Expires.Sub(n.Reported) < m.Roster.Spec().Manifest.Cluster.Life()/12 {
			add(protocol.ProblemCertificate, "kiln node logs "+n.Name+" shows why it was not", "its certificate %s, valid until %s, should have been renewed", c.Name, c.Expires.UTC().Format(time.RFC3339))
		}
	}
	return all
}
