package health

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
)

const orRestore = "a restore is needed (kiln restore)"

func because(remedy, format string, args ...any) protocol.Problem {
	return protocol.Problem{Message: fmt.Sprintf(format, args...), Remedy: remedy}
}

// condition gives no remedy for a health that passes by itself, or that was asked for.
func (m Model) condition() (protocol.Health, protocol.Problem) {
	infra := m.Roster.Infra()
	serving := m.Roster.InfraWhere(func(n *membership.Node) bool { return n.Serves() && known(n) })
	awaited := func(n *membership.Node) bool {
		return n.ControlPlane() && (!n.Heard && !shownSilent(n) || unreported(n) && !n.Missed)
	}
	switch {
	case m.Roster.Wiped():
		return protocol.HealthWiped, because("", "every machine was removed; for a new cluster, use a new state folder")
	case m.Election.Restoring():
		return protocol.HealthRestoring, because("", "from the backup of %s; %s", m.Election.Snapshot().Taken.UTC().Format(time.RFC3339), m.Election.Waiting())
	case !m.Election.Formed():
		return protocol.HealthForming, because("", "%s", m.Election.Waiting())
	case serving == nil && slices.ContainsFunc(infra, awaited):
		return protocol.HealthUnknown, because("", "the rendezvous has just started, and has yet to hear from a control plane whose API server is ready")
	case serving == nil && m.Roster.Serving(), m.quorumInDoubt():
		return protocol.HealthUnknown, because("check their power and network", "the cluster depends on machines that have just stopped answering")
	case serving != nil:
		return m.writes(serving)
	case m.Core.Gate.QuorumLost():
		if alive, all := m.Core.Gate.Voters(); all > 1 {
			return protocol.HealthQuorumLost, because("bring the others back; if they are lost for good, "+orRestore, "only %d of etcd's %d members are alive, which is no quorum", alive, all)
		}
		return protocol.HealthQuorumLost, because("bring it back; if it is lost for good, "+orRestore, "etcd's only member is gone or silent")
	case slices.ContainsFunc(infra, m.founding):
		return protocol.HealthForming, because("", "waiting for the API server of %s to be ready", m.Election.Founder())
	}
	return protocol.HealthDown, m.whyDown()
}

// quorumInDoubt lasts until the members are silent. By then the API servers have had time to notice too.
func (m Model) quorumInDoubt() bool {
	alive, all := m.Core.Gate.Voters()
	missed := len(m.Roster.InfraWhere(func(n *membership.Node) bool { return m.Roster.Votes(n) && n.Live() && !n.Answers() }))
	return missed > 0 && 2*(alive-missed) <= all
}

// writes believes one alarm, which is all of etcd's. A write that fails may be the fault of the one machine that tried it.
func (m Model) writes(serving []*membership.Node) (protocol.Health, protocol.Problem) {
	readOnly := func(n *membership.Node, p protocol.Problem) (protocol.Health, protocol.Problem) {
		return protocol.HealthReadOnly, because(cmp.Or(forNode(p, n.Name).Remedy, "see kiln node logs "+n.Name), "the cluster takes no writes")
	}
	for _, n := range m.Roster.InfraWhere(func(n *membership.Node) bool { return n.HoldsKeys() && n.Answers() }) {
		if alarm, raised := faultOf(n, protocol.ProblemEtcdAlarm); raised {
			return readOnly(n, alarm)
		}
	}
	var refusal protocol.Problem
	for _, n := range slices.Backward(serving) {
		var refused bool
		if refusal, refused = faultOf(n, protocol.ProblemWrites); !refused {
			return protocol.HealthRunning, protocol.Problem{}
		}
	}
	return readOnly(serving[0], refusal)
}

func faultOf(n *membership.Node, kind protocol.ProblemKind) (protocol.Problem, bool) {
	for _, p := range n.Sighting.Problems {
		if p.Kind == kind && isFault(p) {
			return p, true
		}
	}
	return protocol.Problem{}, false
}

// founding tells the founder's first start from a reboot: only through an API server can it have been recorded.
func (m Model) founding(n *membership.Node) bool {
	hasTask, onlyRelabels := m.Core.Tasks.Outstanding(n)
	phase := n.ShownPhase()
	return n.Name == m.Election.Founder() && n.Live() && hasTask && !onlyRelabels && (phase == protocol.PhaseInit || phase == protocol.PhaseStarting)
}

func (m Model) whyDown() protocol.Problem {
	for _, n := range m.Roster.InfraWhere(m.Election.HalfJoined) {
		if n.Silent {
			return because("if etcd counts it as a member, bring it back; if it is lost for good, "+orRestore, "no API server is ready, and %s went silent while joining", n.Name)
		}
	}
	planes := m.Roster.InfraWhere(func(n *membership.Node) bool { return n.ControlPlane() && !shownSilent(n) })
	if planes == nil {
		return because("bring one back; if all are lost for good, "+orRestore, "no API server is ready, and no control plane reports")
	}
	return because(fmt.Sprintf("if that lasts, see kiln node show %s and kiln node logs %[1]s", planes[0].Name), "no API server is ready")
}

// mistakes are notices, since the manifest is served all the same, and what they break shows by itself.
func (m Model) mistakes() (all []protocol.Problem) {
	for _, text := range m.Apply.Mistakes() {
		all = append(all, protocol.Problem{
			Kind: protocol.ProblemManifest, Notice: true,
			Message: "mistake in the manifest: " + text, Remedy: "kiln validate shows where; correct the manifest, and run kiln apply",
		})
	}
	return all
}

// otherCA is a notice, since any stranger can cause it.
func (m Model) otherCA() []protocol.Problem {
	var sources []string
	for _, source := range m.Admission.OtherCA.Sources() {
		sources = append(sources, source.String())
	}
	if sources == nil {
		return nil
	}
	return []protocol.Problem{{
		Kind: protocol.ProblemOtherCA, Notice: true,
		Message: fmt.Sprintf("machines of another CA are calling, from %s, and refuse this rendezvous", protocol.SomeOf(sources)),
		Remedy: "if its state folder was lost or replaced, stop kiln serve, move the new folder away, and put the old one back or run kiln restore --rendezvous-only. " +
			"Otherwise they have another cluster's user-data: render it again",
	}}
}

func stoppedRollouts(s protocol.Status) (all []protocol.Problem) {
	if s.Change.Stopped != "" {
		all = append(all, protocol.Problem{
			Kind: protocol.ProblemRollout, Message: "kiln apply has stopped", Remedy: "mend the manifest, or put the old one back, and run kiln apply again",
		})
	}
	if r := s.Rollout; r.State == protocol.RolloutStopped {
		all = append(all, protocol.Problem{
			Kind: protocol.ProblemRollout, Notice: true, Since: r.Ended, Message: "the last upgrade has stopped", Remedy: "run kiln upgrade with a mended image, or with the old one",
		})
	}
	return all
}

// mixedImages is a notice, since an upgrade of some machines alone is a way to try an image.
func mixedImages(s protocol.Status) (all []protocol.Problem) {
	if s.Rollout.UnderWay() {
		return nil
	}
	byArch := map[string]map[string][]string{}
	for _, n := range s.Nodes {
		if image := protocol.ImageName(n.Slots.Running); image != "" {
			if byArch[n.Slots.Arch] == nil {
				byArch[n.Slots.Arch] = map[string][]string{}
			}
			byArch[n.Slots.Arch][image] = append(byArch[n.Slots.Arch][image], n.Name)
		}
	}
	for _, arch := range slices.Sorted(maps.Keys(byArch)) {
		runners := byArch[arch]
		images := slices.SortedFunc(maps.Keys(runners), func(a, b string) int { return cmp.Or(len(runners[b])-len(runners[a]), strings.Compare(a, b)) })
		var parts []string
		for _, image := range images[:min(len(images), 4)] {
			parts = append(parts, image+" on "+protocol.SomeOf(runners[image]))
		}
		if len(images) > 1 {
			all = append(all, protocol.Problem{
				Kind: protocol.ProblemImage, Notice: true,
				Message: fmt.Sprintf("the machines run %d images: %s", len(images), strings.Join(parts, "; ")), Remedy: "kiln upgrade IMAGE brings all to one",
			})
		}
	}
	return all
}
