package formation

import (
	"cmp"
	"maps"
	"net/netip"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/bootstrap/rendezvous/election"
	"github.com/kiln/kiln/bootstrap/rendezvous/hosting"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/revocation"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout/apply"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout/reboot"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout/removal"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout/upgrade"
	"github.com/kiln/kiln/manifests"
)

// View reads the state for people, and changes nothing.
type View struct {
	hosting   *hosting.Hosting
	roster    *membership.Roster
	admission *admission.Admission
	election  *election.Election
	core      *rollout.Core
	apply     *apply.Planner
	upgrade   *upgrade.Planner
	removal   *removal.Planner
	reboot    *reboot.Planner

	revocation *revocation.Registry
}

// Formed reports whether an init has been committed.
func (v View) Formed() bool { return v.election.Formed() }

// Restoring reports whether the cluster exists only as a snapshot.
func (v View) Restoring() bool { return v.election.Restoring() }

// ClusterName is the served manifest's name.
func (v View) ClusterName() string { return v.roster.Spec().Name() }

// CertificateLife is how long a node's certificates last.
func (v View) CertificateLife() time.Duration { return v.roster.Spec().Manifest.Cluster.Life() }

// Tasks counts those outstanding.
func (v View) Tasks() int { return v.core.Tasks.Len() }

// Enforcement says which API servers refuse all that is revoked.
func (v View) Enforcement() protocol.Enforcement {
	e := v.revocation.Enforcement()
	e.Revoked = v.removal.Revoked.ControlPlanes()
	return e
}

// Differences names the settings in which m is not the manifest being served.
func (v View) Differences(m manifests.Manifest) []string { return v.apply.Differences(m) }

// Timeline is empty for a name that is no node's.
func (v View) Timeline(name string) membership.Timeline {
	if n := v.roster.Named(name); n != nil {
		return n.Timeline()
	}
	return membership.Timeline{Spans: []membership.Span{}}
}

// Shape is the cluster that the served manifest asks for.
type Shape struct {
	Kubernetes  string                 `json:"kubernetes"`
	Endpoint    manifests.EndpointMode `json:"endpoint"`
	Network     manifests.Plugin       `json:"network"`
	StackedEtcd bool                   `json:"stackedEtcd"`
	// Roles counts the machines of each role that has any.
	Roles map[string]int `json:"roles"`
}

// Shape holds no secret.
func (v View) Shape() Shape {
	spec := v.roster.Spec()
	roles, cluster := maps.Clone(spec.Unnamed), spec.Manifest.Cluster
	for _, machine := range spec.Nodes {
		roles[machine.Role]++
	}
	maps.DeleteFunc(roles, func(_ string, count int) bool { return count == 0 })
	return Shape{Kubernetes: spec.Kubernetes(), Endpoint: cluster.Endpoint.Mode, Network: cluster.Network.Plugin, StackedEtcd: spec.Etcd == 0, Roles: roles}
}

// APIServer returns the URL that an operator's kubeconfig should name.
func (v View) APIServer() (string, error) {
	if !v.Formed() {
		return "", protocol.Refusef("the cluster has not formed yet, and is %s; follow it with kiln status --watch", v.election.Waiting())
	}
	endpoint := v.roster.Spec().Manifest.Cluster.Endpoint
	address := endpoint.PublicName
	if address == "" && (endpoint.Mode == manifests.EndpointExternal || endpoint.Mode == manifests.EndpointVIP) {
		address = endpoint.Address
	}
	if address == "" && endpoint.Mode == manifests.EndpointLB {
		address = cmp.Or(endpoint.Address, v.firstAddress(func(n *membership.Node) bool { return n.Plays(manifests.LB) && !n.Silent }))
	}
	address = cmp.Or(address, v.firstAddress((*membership.Node).Serves),
		v.firstAddress(func(n *membership.Node) bool { return n.ControlPlane() && !n.Silent }),
		v.firstAddress((*membership.Node).ControlPlane))
	if address == "" {
		return "", protocol.Refusef("the cluster has no control plane left; a restore is needed")
	}
	return "https://" + manifests.WithPort(address, protocol.APIPort), nil
}

// ServerName is set where the URL's own host would bring one of the user's
// certificates, which a kubeconfig's CA cannot vouch for, or is an address: a kubelet
// that once had it keeps its certificate, and the API's may lack a balancer's.
func (v View) ServerName(url string) string {
	host := manifests.HostOf(strings.TrimPrefix(url, "https://"))
	if _, err := netip.ParseAddr(host); err == nil || v.roster.Spec().Manifest.ServesOwnCertificate(host) {
		return "kubernetes"
	}
	return ""
}

func (v View) firstAddress(match func(*membership.Node) bool) string {
	found := v.roster.InfraWhere(match)
	if found == nil {
		return ""
	}
	machine := v.roster.Spec().Nodes[found[0].Name]
	return cmp.Or(machine.PublicName, cmp.Or(machine.AccessIP, found[0].Address).String())
}
