package formation

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

const rolloutRecord = "rollout"

// rollout is the last upgrade. What is left of it follows from what the nodes
// report, so one that has stopped is resumed by beginning another.
type rollout struct {
	Number   uint64         `json:"number"`
	Image    protocol.Image `json:"image"`
	Only     []string       `json:"only,omitempty"`
	Batch    int            `json:"batch"`
	Patience int64          `json:"patience"`
	Force    bool           `json:"force,omitempty"`
	From     string         `json:"from"`
	Began    time.Time      `json:"began"`
	Ended    time.Time      `json:"ended,omitzero"`
	// Stop is why no more turns are given.
	Stop string `json:"stop,omitempty"`
	// Addons numbers that job while it is out.
	Addons     uint64 `json:"addons,omitempty"`
	AddonsDone bool   `json:"addonsDone,omitempty"`

	// waiting is why no turn is given, or what holds up the add-ons.
	waiting string
}

// Machines go in the order of their ranks, and only workers several at once.
const (
	// rankEtcd has no kubelet, and so need not wait for the API servers.
	rankEtcd = iota
	rankControlPlane
	rankAddons
	rankEtcdNode
	rankService
	rankWorker
	rankNone
)

func (n *node) rank() int {
	switch {
	case n.outsider():
		return rankWorker
	case n.plays(manifests.ControlPlane) && n.Committed:
		return rankControlPlane
	case n.capped() && !n.inKubernetes():
		return rankEtcd
	case n.capped():
		return rankEtcdNode
	case n.plays(manifests.LB), n.plays(manifests.NFS):
		return rankService
	}
	return rankWorker
}

// outsider is a machine that has yet to join, and that nothing depends on.
func (n *node) outsider() bool { return n.unjoined() && !n.Member }

func (n *node) unjoined() bool { return n.inKubernetes() && !n.Committed }

func (r *rollout) means(n *node) bool {
	return len(r.Only) == 0 || slices.Contains(r.Only, n.Name) || slices.Contains(r.Only, n.Role)
}

// runs reports whether n has booted the image and kept it.
func (r *rollout) runs(n *node) bool {
	build, ok := r.Image.Build(n.Booted.Arch)
	return ok && n.Booted.Running == build.RootHash && !n.Booted.OnTrial
}

// unfit says why n cannot be given the image.
func (r *rollout) unfit(n *node) string {
	switch build, ok := r.Image.Build(n.Booted.Arch); {
	case n.Booted.Running == "":
		return "has not said which image it runs, as one of a Kiln that cannot upgrade would not"
	case !ok:
		return fmt.Sprintf("is %s, for which the image has no build", n.Booted.Arch)
	case build.Size > n.Booted.Size:
		return fmt.Sprintf("has slots of %d MiB, and the image needs %d", n.Booted.Size>>20, (build.Size+1<<20-1)>>20)
	}
	return ""
}

func (r *rollout) wants(n *node) bool { return r.means(n) && !r.runs(n) && n.Leaving == nil }

// leavesOut reports whether the rollout goes on without n. It never does without one that votes or serves the API.
func (r *rollout) leavesOut(n *node) bool {
	// A machine that can join as it is does that first.
	if n.outsider() && (n.Minted != 0 || n.Kubernetes == r.Image.Kubernetes) {
		return true
	}
	return (n.silent || r.unfit(n) != "") && (!n.capped() || n.outsider())
}

// upgrading reports whether a rollout may still change a machine.
func (s *State) upgrading() bool {
	return s.rollout != nil && s.rollout.Ended.IsZero() && !s.cluster.Wiped
}

// betweenVersions reports whether a machine that joined now might lack the images of its pods.
// The control plane that restores a backup goes ahead all the same, since only it can finish the upgrade.
func (s *State) betweenVersions() bool {
	return s.cluster.Moving && s.Formed() || s.upgrading() && len(s.rollout.Only) == 0 && s.rollout.Image.Kubernetes != s.plan.Image.Kubernetes
}

// barred holds back a join for the sake of versions.
func (s *State) barred(n *node) bool {
	return s.wrongVersion(n) || s.betweenVersions() && n.Minted == 0
}

func (s *State) saveRollout() { s.put(rolloutRecord, s.rollout) }

func (s *State) turnsOut() []*node { return slices.SortedFunc(maps.Values(s.rolling), byName) }

// stopRollout keeps the first reason.
func (s *State) stopRollout(why string) {
	if s.upgrading() && s.rollout.Stop == "" {
		s.rollout.Stop, s.rollout.Addons = why, 0
		s.saveRollout()
		s.wakeCore()
	}
}

// setKubernetes moves the version that the cluster runs, and that a joiner must have.
func (s *State) setKubernetes(version string) {
	if s.plan.Image.Kubernetes != version {
		s.note("kubernetes", "", "from %s to %s", s.plan.Image.Kubernetes, version)
		s.plan.Image.Kubernetes, s.pending.WakeAll = version, true
		s.put(manifestRecord, s.plan.Manifest)
	}
}
