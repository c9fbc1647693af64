package admission

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/manifests"
)

// HasAPIAddress reports whether the settings give the API an address for which the machine's kubelet would want a certificate.
func HasAPIAddress(spec *membership.Spec, machine *membership.Node, address netip.Addr) bool {
	return machine.InKubernetes() && !machine.Plays(manifests.ControlPlane) && (endpointHost(spec, address.String()) || spec.APIHosts[address.String()])
}

// checkClaim weighs a machine's word that the address is its own. The only proof is
// a call that comes from there, which NAT hides. Approval can stand in for it.
func (a *Admission) checkClaim(machine *membership.Node, address netip.Addr, leaving *membership.Node) error {
	proven := machine.Source == address
	var doubt string
	for _, n := range a.roster.At(address) {
		switch {
		// Workers may have swapped their leases. The API's address must be nobody else's.
		case n.Infra(), n.Name == machine.Name, n == leaving, n.Moved.IsValid() && !a.AddressFixed(n) && !machine.Infra():
		case !n.Silent:
			return taken(address, n)
		case !proven || machine.Infra():
			doubt = "is that of " + n.Name + ", which is silent; remove that, or"
		}
	}
	// Where a neighbour's calls come from its own address, this machine's would too.
	nearby, _ := address.Prefix(address.BitLen() * 3 / 4)
	direct := func(n *membership.Node) bool {
		return n.HoldsKeys() && n.Source == n.Address && nearby.Contains(n.Address)
	}
	if !proven && machine.Source.IsValid() && !machine.HoldsKeys() && slices.ContainsFunc(a.roster.Infra(), direct) && !hostedBehindBalancer(a.roster) {
		doubt = "is not the one that it calls from, " + machine.Source.String() + "; if it has both, declare it under nodes with that ip, or"
	}
	if doubt != "" {
		return protocol.Errorf(protocol.CodePending, "the address %s %s admit it with kiln node approve %s", address, doubt, machine.Name)
	}
	return nil
}

// hostedBehindBalancer reports whether machines may come by a way that hides their address, while control planes ask their own members.
func hostedBehindBalancer(roster *membership.Roster) bool {
	spec := roster.Spec()
	endpoint := spec.Manifest.Cluster.Endpoint
	return (roster.Hosted || spec.Manifest.Rendezvous.Hosted) && slices.ContainsFunc(spec.Manifest.Rendezvous.URLs, func(url string) bool {
		host := manifests.HostOf(strings.TrimPrefix(url, "https://"))
		address, _ := netip.ParseAddr(host) // A name is no machine's address.
		return spec.ByIP[address] == "" && len(roster.At(address)) == 0 && (endpoint.Mode != manifests.EndpointVIP || host != endpoint.Address)
	})
}

func taken(address netip.Addr, by *membership.Node) error {
	return protocol.Refusef("the address %s belongs to %s; if that machine is gone for good, run kiln node revoke %[2]s", address, by.Name)
}
