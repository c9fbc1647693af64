package payload

import (
	"maps"
	"slices"

	"github.com/kiln/kiln/manifests"
)

// routedNetwork is that of a cloud which delivers a packet only to the card that it has given the address.
type routedNetwork struct {
	maxMTU int
	vlans  bool
}

// OpenStack is not among them, since a port can be allowed more addresses, and can be a trunk.
var routedNetworks = map[string]routedNetwork{
	"aws":     {maxMTU: 9001},
	"azure":   {maxMTU: 9000},
	"gce":     {maxMTU: 8896, vlans: true},
	"hetzner": {maxMTU: 1500},
}

// CheckMachine refuses settings that cannot work on the platform. It looks at one machine, since a cluster may span platforms.
func (p Platform) CheckMachine(endpoint manifests.Endpoint, m manifests.Machine) error {
	if p.name == "proxmox" && m.UserData.CloudInit["users"] != nil {
		return manifests.Inputf("on proxmox, the platform's own list of users replaces userData.cloudInit.users; render with --platform nocloud, and pass that as --cicustom user=")
	}
	network, routed := routedNetworks[p.name]
	if !routed {
		return nil
	}
	if endpoint.Mode == manifests.EndpointVIP && m.Plays(manifests.ControlPlane) {
		return manifests.Inputf("%s does not let machines move an address between them, so a virtual IP cannot work there; set cluster.endpoint.mode to local, or to external with the cloud's load balancer", p.name)
	}
	for _, name := range slices.Sorted(maps.Keys(m.Network.Interfaces)) {
		switch link := m.Network.Interfaces[name]; {
		case len(link.Bond.Members) > 0:
			return manifests.Inputf("network.interfaces.%s is a bond, and %s drops what one card sends from another's address; use the cards apart", name, p.name)
		case link.VLAN != manifests.VLAN{} && !network.vlans:
			return manifests.Inputf("network.interfaces.%s is a VLAN, which %s does not carry; attach another card instead", name, p.name)
		case link.MTU > network.maxMTU:
			return manifests.Inputf("network.interfaces.%s.mtu is %d, and %s carries at most %d; leave it out, and the machine takes the network's own", name, link.MTU, p.name, network.maxMTU)
		}
	}
	return nil
}
