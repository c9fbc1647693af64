package upgrade

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/manifests"
)

// target is the last upgrade that was asked for. What is left of it follows from what
// the nodes report, so one that has stopped is resumed by beginning another.
type target struct {
	Number   uint64         `json:"number"`
	Image    protocol.Image `json:"image"`
	Only     []string       `json:"only,omitempty"`
	Batch    int            `json:"batch"`
	Patience int64          `json:"patience"`
	Force    bool           `json:"force,omitempty"`
	From     string         `json:"from"`
	Began    time.Time      `json:"began"`
	Ended    time.Time      `json:"ended,omitzero"`
	// Stop is why no more machines begin.
	Stop string `json:"stop,omitempty"`
	// Addons numbers that job while it is out. An upgrade of some machines takes AddonsDone over from the one before.
	Addons     uint64 `json:"addons,omitempty"`
	AddonsDone bool   `json:"addonsDone,omitempty"`

	// waiting is why no machine begins, or what holds up the add-ons.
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

func rank(n *membership.Node) int {
	switch {
	case n.Outsider():
		return rankWorker
	case n.ControlPlane():
		return rankControlPlane
	case n.HoldsKeys() && !n.InKubernetes():
		return rankEtcd
	case n.HoldsKeys():
		return rankEtcdNode
	case n.Plays(manifests.LB), n.Plays(manifests.NFS):
		return rankService
	}
	return rankWorker
}

// whole reports whether the upgrade is of the cluster, and not of some machines.
func (t *target) whole() bool { return len(t.Only) == 0 }

func (t *target) addonsDue() bool { return t.whole() && !t.AddonsDone }

func (t *target) means(n *membership.Node) bool {
	return t.whole() || slices.Contains(t.Only, n.Name) || slices.Contains(t.Only, n.Role)
}

// runs reports whether n has booted the image and kept it.
func (t *target) runs(n *membership.Node) bool {
	build, ok := t.Image.Build(n.Booted.Arch)
	return ok && n.Booted.Running == build.RootHash && !n.Booted.OnTrial
}

// unfit says why n cannot be given the image.
func (t *target) unfit(n *membership.Node) string {
	switch build, ok := t.Image.Build(n.Booted.Arch); {
	case n.Booted.Running == "":
		return "has not said which image it runs"
	case !ok:
		return fmt.Sprintf("is %s, for which the image has no build", n.Booted.Arch)
	case build.Size > n.Booted.Size:
		return fmt.Sprintf("has slots of %d MiB, and the image needs %d", n.Booted.Size>>20, (build.Size+1<<20-1)>>20)
	}
	return ""
}

func (t *target) wants(n *membership.Node) bool { return t.means(n) && !t.runs(n) && n.Leaving == nil }

// leavesOut reports whether the upgrade goes on without n. It never does without one that votes or serves the API.
func (t *target) leavesOut(n *membership.Node) bool {
	// A machine that can join as it is does that first.
	if n.Outsider() && (n.Minted != 0 || n.Kubernetes == t.Image.Kubernetes) {
		return true
	}
	return (n.Silent || t.unfit(n) != "") && (!n.HoldsKeys() || n.Outsider())
}

func (t *target) awaits(n *membership.Node) bool { return t.wants(n) && !t.leavesOut(n) }

// minor is the second number of a version, or -1. Kubernetes and etcd each have only one first number.
func minor(version string) int {
	_, text, _ := strings.Cut(semver.MajorMinor("v"+version), ".")
	if number, err := strconv.Atoi(text); err == nil {
		return number
	}
	return -1
}
