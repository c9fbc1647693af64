package manifests

import (
	"net/netip"
	"regexp"
	"slices"
)

// IPFrom chooses among a machine's addresses. Without it, the default route does.
type IPFrom struct {
	// Interface is the name of the link whose address the node uses.
	Interface string `json:"interface,omitempty"`
	// Subnet is the range in which the node's address lies.
	Subnet netip.Prefix `json:"subnet,omitzero"`
}

// HostNetwork is the machine's own network.
type HostNetwork struct {
	// Nameservers are up to three DNS servers, asked before any from DHCP. Pods get only these.
	Nameservers []string `json:"nameservers,omitempty"`
	// SearchDomains are tried after a short name, on the machine and in pods.
	SearchDomains []string `json:"searchDomains,omitempty"`
	// TimeServers are NTP servers, used beside any from DHCP.
	TimeServers []string `json:"timeServers,omitempty"`
	// Interfaces configure the machine's links, by name. They travel in user-data. A narrower entry replaces a wider one.
	Interfaces map[string]Interface `json:"interfaces,omitempty"`
}

func (h HostNetwork) merge(over HostNetwork) HostNetwork {
	if len(over.Nameservers) > 0 {
		h.Nameservers = over.Nameservers
	}
	if len(over.SearchDomains) > 0 {
		h.SearchDomains = over.SearchDomains
	}
	if len(over.TimeServers) > 0 {
		h.TimeServers = over.TimeServers
	}
	return HostNetwork{slices.Clone(h.Nameservers), slices.Clone(h.SearchDomains), slices.Clone(h.TimeServers), overlay(h.Interfaces, over.Interfaces)}
}

var interfaceName = regexp.MustCompile(`^\w[\w.-]{0,14}$`)

func (from IPFrom) check(r *report, n Network, p keyPath) {
	switch {
	case from.Interface != "" && from.Subnet.IsValid():
		r.fail(p, "takes an interface or a subnet, not both; keep one")
	case from.Interface != "" && !interfaceName.MatchString(from.Interface):
		r.fail(p.key("interface"), "%s cannot name an interface; write it as ip link shows it, such as eth1", quote(from.Interface))
	case from.Subnet.Overlaps(n.Pods), from.Subnet.Overlaps(n.Services):
		r.fail(p.key("subnet"), "%s overlaps the pod range %s or the service range %s; narrow it, or move that range", from.Subnet, n.Pods, n.Services)
	}
}

func (h HostNetwork) check(r *report, n Network, p keyPath) {
	checkList(r, p.key("nameservers"), h.Nameservers, func(p keyPath, text string) { n.checkNameserver(r, p, text) })
	if len(h.Nameservers) > 3 {
		r.fail(p.key("nameservers"), "a resolv.conf holds three servers at most; drop some")
	}
	checkList(r, p.key("searchDomains"), h.SearchDomains, func(p keyPath, name string) {
		if !isDomain(name) {
			r.fail(p, "%s is not a DNS domain; write it in lower case with no final dot, like example.com", quote(name))
		}
	})
	if len(h.SearchDomains) > 29 {
		r.fail(p.key("searchDomains"), "a pod has room for 29 beside the cluster's own; drop some")
	}
}

// checkAccess checks the other ways in which a node is reached.
func (m Manifest) checkAccess(r *report) {
	owners := map[netip.Addr]string{}
	for name, node := range m.Nodes {
		owners[node.IP] = name
	}
	var addresses []address
	for _, name := range sortedKeys(m.Nodes) {
		node, p := m.Nodes[name], pathOf("nodes", name)
		switch owner, taken := owners[node.AccessIP]; {
		case !node.AccessIP.IsValid() && node.PublicName == "":
		case !slices.Contains(node.Runs, ControlPlane) && r.sound(p.key("role"), p.key("runs")):
			r.fail(r.blame(p.key("accessIP"), p.key("publicName")), "is for reaching an API server, and this node runs none; remove it")
		case node.PublicName != "" && (!isServerName(node.PublicName) || !isDomain(node.PublicName)):
			r.fail(p.key("publicName"), "%s is not a DNS name; write it in lower case without a port, or give an address as accessIP", quote(node.PublicName))
		case !node.AccessIP.IsValid():
		case taken && owner != name:
			r.fail(p.key("accessIP"), "%s is also an address of %s; give each its own", node.AccessIP, owner)
		default:
			owners[node.AccessIP] = name
			addresses = append(addresses, address{p.key("accessIP"), node.AccessIP})
		}
	}
	m.Cluster.Network.checkOutside(r, addresses)
}
