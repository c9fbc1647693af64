package lab

import (
	"net/netip"
	"slices"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// openDoor gives a control plane the loopback port by which operators reach a rendezvous that it hosts.
func (l *Lab) openDoor(node *Node) error {
	for l.Doors && slices.Contains(node.Runs, manifests.ControlPlane) && !node.Door.IsValid() {
		ports, err := freePorts(1)
		if err != nil {
			return err
		}
		// The lab's other ports may have no listener yet.
		taken := ports[0] == l.API || slices.ContainsFunc(l.Nodes, func(n Node) bool { return n.Door == ports[0] }) ||
			slices.ContainsFunc(l.Rendezvous, func(m Member) bool { return m.Listen == ports[0] || m.Peer == ports[0] })
		if !taken {
			node.Door = ports[0]
		}
	}
	return nil
}

// nodeURLs are those at which nodes reach the rendezvous of m.
func (l *Lab) nodeURLs(m manifests.Manifest) (urls []string) {
	for _, member := range l.Rendezvous {
		urls = append(urls, "https://"+netip.AddrPortFrom(l.Network.Gateway.Addr(), member.Port).String())
	}
	if !m.Rendezvous.Hosted {
		return urls
	}
	if m.Cluster.Endpoint.Mode == manifests.EndpointVIP {
		return append(urls, protocol.HostURL(l.Network.host(virtualHost)))
	}
	for _, node := range l.Nodes {
		if node.Door.IsValid() {
			urls = append(urls, protocol.HostURL(node.Address))
		}
	}
	return urls
}

// StateDir holds the lab's keys: it is the first member's folder or, if the rendezvous is hosted, the operator's.
func (l *Lab) StateDir() string {
	if len(l.Rendezvous) == 0 {
		return l.Home(rendezvousName)
	}
	return l.Home(l.Rendezvous[0].Name)
}
