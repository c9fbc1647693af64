package component

import (
	"fmt"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/kiln/kiln/manifests"
)

// companions is what goes with one minor version of Kubernetes.
type companions struct {
	// defaults are by component.
	defaults map[string]string
	// pause is the tag that kubeadm asks for.
	pause string
	// oldestContainerd is from containerd's support table, less the branches before
	// 2.1, which do not read the configuration that kiln-boot writes.
	oldestContainerd string
	// From 1.36 kubeadm gives etcd flags that 3.5 lacks. It has never run an
	// etcd of a later minor version than its own default.
	oldestEtcd, newestEtcd string
}

func companionsOf(kubernetes string) companions {
	c := companions{
		defaults: map[string]string{Containerd: "2.3.7", Etcd: "3.6.17", CoreDNS: "1.14.6", Crictl: "1.37.0", CNI: "1.9.1"},
		pause:    "3.10.2", oldestEtcd: "3.6.0", newestEtcd: "3.6",
	}
	switch semver.MajorMinor("v" + kubernetes) {
	case "v1.34":
		c.pause, c.oldestContainerd, c.oldestEtcd = "3.10.1", "2.1.3", "3.5.24"
	case "v1.35":
		c.pause, c.oldestContainerd, c.oldestEtcd = "3.10.1", "2.1.5", "3.5.24"
	case "v1.36":
		c.oldestContainerd = "2.2.0"
	default:
		// containerd's table ends at 1.36, and has moved by one minor version with each release.
		c.oldestContainerd, c.newestEtcd, c.defaults[Etcd] = "2.3.0", "3.7", "3.7.4"
	}
	return c
}

// supported refuses a version that the chosen Kubernetes cannot be trusted with.
func supported(kubernetes, name, version string) error {
	c := companionsOf(kubernetes)
	// A vendor's suffix, as in 2.3.0-acme.1, does not make a release older.
	release, _, _ := strings.Cut("v"+version, "-")
	var needs string
	switch {
	case name == Containerd && (semver.Compare(release, "v"+c.oldestContainerd) < 0 || semver.Major(release) != "v2"):
		needs = fmt.Sprintf("%s or a later 2.x", c.oldestContainerd)
	case name == Etcd && (semver.Compare(release, "v"+c.oldestEtcd) < 0 || semver.Compare(semver.MajorMinor(release), "v"+c.newestEtcd) > 0):
		needs = fmt.Sprintf("from %s to %s.x", c.oldestEtcd, c.newestEtcd)
	default:
		return nil
	}
	return manifests.Inputf("Kubernetes %s does not support %s %s: it needs %s; set image.components.%[2]s.version to one such as %[5]s",
		kubernetes, name, version, needs, c.defaults[name])
}
