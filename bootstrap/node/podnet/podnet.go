// Package podnet is the built-in pod network: a bridge on each node, and VXLAN
// or WireGuard between nodes.
package podnet

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/kiln/kiln/manifests"
)

// ConfigPath is the CNI configuration. The node turns Ready when it appears.
const ConfigPath = "/etc/cni/net.d/10-kiln.conflist"

// LeaseDir is where the CNI plugin notes which sandbox has which address.
const LeaseDir = "/run/cni/networks"

// Bridge has a port for each of the node's pods.
const Bridge = "cni0"

// The tunnel between nodes, and its UDP port.
const (
	Tunnel     = device
	TunnelPort = port
)

const (
	cniName = "kiln"
	device  = "kiln.vxlan"
	vni     = 1
	port    = 4789
	// overhead is the outer IPv4, UDP, VXLAN and Ethernet headers.
	overhead = 50
)

// WireGuardPort is UDP, and in use only with encryption.
const WireGuardPort = 51820

// KeyPath holds the seed of the node's WireGuard key, and nothing else.
const KeyPath = "/var/lib/kiln/wireguard-v1.key"

const (
	wireGuardDevice = "kiln.wg"
	// wireGuardOverhead is the outer IPv4 and UDP headers, and WireGuard's own header and tag.
	wireGuardOverhead = 60
)

// Member is a node with a share of the pod range.
type Member struct {
	Address netip.Addr
	Subnet  netip.Prefix
	// Subnet6 is set in dual stack. Its traffic takes the same IPv4 tunnel.
	Subnet6 netip.Prefix
	// Created is its Node's creationTimestamp, and Claim that Node's KeyAnnotation.
	Created, Claim string
}

// Ranges are the cluster's pod ranges, one for each family.
func Ranges(n manifests.Network) []netip.Prefix {
	return Member{Subnet: n.Pods, Subnet6: n.IPv6.Pods.Prefix}.subnets()
}

// FirstShares are the subnets that the controller manager gives a cluster's first Node.
func FirstShares(n manifests.Network) []netip.Prefix {
	first := Member{Subnet: netip.PrefixFrom(n.Pods.Masked().Addr(), n.NodePrefix)}
	if n.DualStack() {
		first.Subnet6 = netip.PrefixFrom(n.IPv6.Pods.Masked().Addr(), n.IPv6.NodePrefix)
	}
	return first.subnets()
}

func (m Member) subnets() []netip.Prefix {
	return slices.DeleteFunc([]netip.Prefix{m.Subnet, m.Subnet6}, func(p netip.Prefix) bool { return !p.IsValid() })
}

// routable is the zero Member for one that has no address or subnet yet.
func (m Member) routable() Member {
	if m.Address.Is4() && m.Subnet.IsValid() {
		return m
	}
	return Member{}
}

// gateway is a member's address on the VXLAN device. The bridge takes the next one.
func gateway(subnet netip.Prefix) netip.Addr { return subnet.Masked().Addr() }

// mac follows from the subnet, so nodes need publish nothing beyond their Node.
func (m Member) mac() net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0x6b}, gateway(m.Subnet).AsSlice()...)
}

type cniPlugin struct {
	Type             string          `json:"type"`
	Bridge           string          `json:"bridge,omitempty"`
	MTU              int             `json:"mtu,omitempty"`
	IsDefaultGateway bool            `json:"isDefaultGateway,omitempty"`
	HairpinMode      bool            `json:"hairpinMode,omitempty"`
	IPAM             cniIPAM         `json:"ipam,omitzero"`
	Capabilities     map[string]bool `json:"capabilities,omitempty"`
}

type cniIPAM struct {
	Type   string       `json:"type"`
	Subnet netip.Prefix `json:"subnet"`
	// Ranges are further families.
	Ranges  [][]cniRange `json:"ranges,omitempty"`
	DataDir string       `json:"dataDir"`
}

type cniRange struct {
	Subnet netip.Prefix `json:"subnet"`
}

func cniConfig(subnets []netip.Prefix, mtu int) ([]byte, error) {
	var ranges [][]cniRange
	for _, subnet := range subnets[1:] {
		ranges = append(ranges, []cniRange{{subnet}})
	}
	return json.MarshalIndent(struct {
		CNIVersion string      `json:"cniVersion"`
		Name       string      `json:"name"`
		Plugins    []cniPlugin `json:"plugins"`
	}{"1.0.0", cniName, []cniPlugin{
		{
			Type: "bridge", Bridge: Bridge, MTU: mtu, IsDefaultGateway: true, HairpinMode: true,
			// In /run, so that a power cut leaks no addresses.
			IPAM: cniIPAM{Type: "host-local", Subnet: subnets[0], Ranges: ranges, DataDir: LeaseDir},
		},
		{Type: "portmap", Capabilities: map[string]bool{"portMappings": true}},
	}}, "", "  ")
}

// masquerade hides pods behind their node's address, except from other pods.
func masquerade(pods netip.Prefix) string {
	family, multicast := "ip", "224.0.0.0/4"
	if pods.Addr().Is6() {
		family, multicast = "ip6", "ff00::/8"
	}
	return fmt.Sprintf(`add table %[1]s kiln-pods
flush table %[1]s kiln-pods
add chain %[1]s kiln-pods out { type nat hook postrouting priority srcnat + 10; }
add rule %[1]s kiln-pods out %[1]s saddr %[2]s %[1]s daddr != { %[2]s, %[3]s } masquerade fully-random
`, family, pods, multicast)
}

// onlyEncrypted keeps the pod range off every link but the bridge and WireGuard's, or lifts that. It does not
// rest on routes, so it holds before the tunnel is there, and against a neighbour that sends as a pod.
func onlyEncrypted(settings manifests.Network) string {
	const table = "inet kiln-encryption"
	rules := fmt.Sprintf("add table %s\ndelete table %[1]s\n", table)
	if !settings.Encrypted() {
		return rules
	}
	var in, out string
	for i, pods := range Ranges(settings) {
		family, inside := []string{"ip", "ip6"}[i], fmt.Sprintf(`{ "lo", %q, %q }`, Bridge, wireGuardDevice)
		in += fmt.Sprintf("%s saddr %s iifname != %s drop;", family, pods, inside)
		out += fmt.Sprintf("%s daddr %s oifname != %s drop;", family, pods, inside)
	}
	return rules + fmt.Sprintf(`table %s {
	chain in { type filter hook prerouting priority raw; %s }
	chain out { type filter hook postrouting priority filter; %s }
}
`, table, in, out)
}
