package manifests

import (
	"net"
	"net/netip"
	"strconv"
	"strings"
)

func parseRange(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	switch {
	case strings.Contains(text, ","):
		return netip.Prefix{}, Inputf("takes one range; for dual stack, give the IPv6 range under cluster.network.ipv6")
	case err != nil:
		return netip.Prefix{}, Inputf("%s is not an address range; write it like 10.233.64.0/18", quote(text))
	case !prefix.Addr().Is4():
		return netip.Prefix{}, Inputf("%s is IPv6, which only cluster.network.ipv6 takes; give an IPv4 range", text)
	case prefix != prefix.Masked():
		return netip.Prefix{}, Inputf("%s has host bits set; write %s", text, prefix.Masked())
	}
	for _, reserved := range reservedRanges {
		if prefix.Overlaps(reserved) {
			return netip.Prefix{}, Inputf("%s overlaps %s, which is reserved; choose a private range, such as one in 10.0.0.0/8", text, reserved)
		}
	}
	return prefix, nil
}

// reservedRanges hold "this network", loopback, link-local and multicast addresses.
var reservedRanges = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("127.0.0.0/8"),
	netip.MustParsePrefix("169.254.0.0/16"), netip.MustParsePrefix("224.0.0.0/4"),
}

func parseAddress(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(text)
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return netip.Addr{}, Inputf("takes an address without a prefix length; write %s", prefix.Addr())
	}
	switch {
	case err != nil:
		return netip.Addr{}, Inputf("%s is not an IP address; write it like 192.0.2.11, with no leading zeros", quote(text))
	case !addr.Is4():
		return netip.Addr{}, Inputf("%s is IPv6, which is not supported; give an IPv4 address", quote(text))
	case !addr.IsGlobalUnicast():
		return netip.Addr{}, Inputf("other machines cannot dial %s; give an address on the machines' network", addr)
	}
	return addr, nil
}

var (
	podsPath     = pathOf("cluster", "network", "pods")
	servicesPath = pathOf("cluster", "network", "services")
	prefixPath   = pathOf("cluster", "network", "nodePrefix")
)

// check holds the ranges to kubeadm's limits, and to what kubeadm leaves unchecked.
func (n Network) check(r *report, p keyPath) {
	switch bits := n.Services.Bits(); {
	case bits < 12:
		r.fail(servicesPath, "%s is larger than kubeadm allows; use a /12 or a longer prefix", n.Services)
	case bits > 28:
		r.fail(servicesPath, "%s is too small, since kubeadm wants 10 addresses; use a /28 or a shorter prefix", n.Services)
	}
	if n.Pods.Bits() > 28 {
		r.fail(podsPath, "%s is too small, since kubeadm wants 14 addresses; use a /28 or a shorter prefix", n.Pods)
	}
	if n.NodePrefix < 8 || n.NodePrefix > 29 {
		r.fail(prefixPath, "%d is not a usable prefix length; use 8 to 29, such as 24 for 253 pods on a node", n.NodePrefix)
	}
	if r.sound(podsPath, prefixPath) {
		switch culprit := r.blame(prefixPath, podsPath); {
		case n.NodePrefix < n.Pods.Bits():
			r.fail(culprit, "the pod range %s is too small for even one node's /%d; widen pods or raise nodePrefix", n.Pods, n.NodePrefix)
		case n.NodePrefix > n.Pods.Bits()+16:
			r.fail(culprit, "nodePrefix %d is more than 16 bits longer than the pod range %s, which kubeadm refuses; narrow pods or lower nodePrefix", n.NodePrefix, n.Pods)
		}
	}
	if r.sound(podsPath, servicesPath) && n.Pods.Overlaps(n.Services) {
		r.fail(r.blame(servicesPath, podsPath), "the service range %s overlaps the pod range %s; move one of them", n.Services, n.Pods)
		r.flaw(podsPath)
		r.flaw(servicesPath)
	}
	if !isDomain(n.DNSDomain) {
		r.fail(p.key("dnsDomain"), "%s is not a DNS domain; write it in lower case with no final dot, like cluster.local", quote(n.DNSDomain))
	}
	checkChoice(r, p.key("plugin"), n.Plugin, "a pod network", PluginBuiltin, PluginNone)
	if n.Encryption != "" {
		checkChoice(r, p.key("encryption"), n.Encryption, "a kind of encryption", "none", "wireguard")
	}
	if n.Encrypted() && n.Plugin == PluginNone {
		r.fail(p.key("encryption"), "works only with the built-in pod network; remove it, and turn on your own network's encryption")
	}
}

// checkOutside refuses a machine's address that the cluster would route to a
// pod or a Service. A range that swallows many addresses is one mistake.
func (n Network) checkOutside(r *report, addresses []address) {
	for _, within := range []struct {
		path   keyPath
		name   string
		prefix netip.Prefix
	}{{podsPath, "pod", n.Pods}, {servicesPath, "service", n.Services}} {
		var inside []address
		for _, a := range addresses {
			if r.sound(within.path, a.path) && within.prefix.Contains(a.ip) {
				inside = append(inside, a)
			}
		}
		if len(inside) == 0 {
			continue
		}
		var others string
		if len(inside) > 1 {
			others = ", like " + strconv.Itoa(len(inside)-1) + " more of the manifest's addresses"
		}
		r.fail(inside[0].path, "%s is inside the %s range %s%s; change the address or move %s",
			inside[0].ip, within.name, within.prefix, others, within.path)
	}
}

// address is an IP address and the setting that gives it.
type address struct {
	path keyPath
	ip   netip.Addr
}

// HostOf returns the HOST of HOST or HOST:PORT.
func HostOf(text string) string {
	if host, _, err := net.SplitHostPort(text); err == nil {
		return host
	}
	return strings.Trim(text, "[]")
}

// WithPort returns HOST:PORT, with the given port if text names none.
func WithPort(text string, port int) string {
	if _, _, err := net.SplitHostPort(text); err == nil {
		return text
	}
	return net.JoinHostPort(HostOf(text), strconv.Itoa(port))
}

func (r *report) checkHostPort(p keyPath, text string) {
	host := HostOf(text)
	ip, err := netip.ParseAddr(host)
	numeric := strings.Trim(host, "0123456789.") == ""
	if strings.Contains(text, "/") || err != nil && (numeric || !isDomain(strings.ToLower(host))) {
		r.fail(p, "%s is not a host; write a DNS name or an IP address, with or without :PORT", quote(text))
	}
	if ip.IsUnspecified() || ip.IsMulticast() {
		r.fail(p, "%s cannot be dialled; give the address of the machine itself", ip)
	}
	if _, port, err := net.SplitHostPort(text); err == nil {
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			r.fail(p, "%s is not a port; use 1 to 65535", quote(port))
		}
	}
}
