package agent

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

// upgradeFacts are kept from a rollout's first step until the whole cluster has one image.
type upgradeFacts struct {
	// Pinned are the container images of every OS image that was run or staged.
	Pinned []string `json:"pinned,omitempty"`
	// Kubeadm means that the static pods may be of another image than the one that runs.
	Kubeadm bool `json:"kubeadm,omitempty"`
	// Step is the last reboot that was asked for, and From the boot that it ended.
	Step uint64 `json:"step,omitempty"`
	From string `json:"from,omitempty"`
	// Units are those that worked just before that reboot.
	Units []string `json:"units,omitempty"`
}

// unready says what a machine lacks of its duties.
func unready(r protocol.Report, o protocol.DesiredState) string {
	var why string
	switch {
	case r.Phase != protocol.PhaseReady:
		why = strings.TrimSuffix(string(r.Phase)+": "+r.Detail, ": ")
	case o.Machine.Plays(manifests.ControlPlane) && !r.Serving:
		why = "its API server is not ready"
	case o.Machine.Plays(manifests.Etcd) && len(o.Etcd) > 0 && !r.EtcdReady:
		why = "its etcd member is not healthy"
	default:
		return ""
	}
	return strings.TrimSuffix(why+"; "+r.Error, "; ")
}

// checkEtcd keeps a new member out of an etcd that has left its version behind.
func checkEtcd(image osimage.Contents, o protocol.DesiredState) error {
	own, least := image.Components[osimage.Etcd], semver.MajorMinor("v"+o.LeastEtcd)
	if semver.IsValid("v"+own) && semver.Compare(semver.MajorMinor("v"+own), least) < 0 {
		return fmt.Errorf("its image has etcd %s, and the cluster's has moved on to %s: run kiln node remove %s, and boot it from the cluster's image", own, o.LeastEtcd, o.Machine.Name)
	}
	return nil
}

// sameKubernetes reports whether kubeadm would write the same for both images.
func sameKubernetes(a, b osimage.Contents) bool {
	return a.Kubernetes == b.Kubernetes && !slices.ContainsFunc([]string{osimage.APIServer, osimage.Etcd, osimage.CoreDNS}, func(name string) bool {
		one, _ := a.Image(name)
		other, _ := b.Image(name)
		return one.Ref != other.Ref
	})
}
