package manifests

import "net/netip"

// IPv6 gives pods and Services a second family, after IPv4.
type IPv6 struct {
	// Pods is the IPv6 range of pods. With services, it turns dual stack on.
	Pods PrefixV6 `json:"pods"`
	// Services is the IPv6 range of Services, from /108 to /124.
	Services PrefixV6 `json:"services"`
	// NodePrefix is the prefix length of each node's share of the IPv6 pod range, by default 64.
	NodePrefix int `json:"nodePrefix"`
}

// PrefixV6 is an IPv6 range.
type PrefixV6 struct{ netip.Prefix }

// UnmarshalText refuses a range that a cluster cannot use.
func (p *PrefixV6) UnmarshalText(text []byte) error {
	prefix, err := netip.ParsePrefix(string(text))
	switch address := prefix.Addr(); {
	case err != nil || !address.Is6() || address.Is4In6():
		return Inputf("%s is not an IPv6 range; write it like fd00:10:233::/56", quote(string(text)))
	case prefix != prefix.Masked():
		return Inputf("%s has host bits set; write %s", text, prefix.Masked())
	case !address.IsGlobalUnicast():
		return Inputf("%s is reserved; choose a range of your own, such as one in fd00::/8", text)
	}
	p.Prefix = prefix
	return nil
}

// DualStack reports whether the cluster has IPv6 ranges too.
func (n Network) DualStack() bool { return n.IPv6.Pods.IsValid() }

var ipv6Path = pathOf("cluster", "network", "ipv6")

func (v *IPv6) complete(r *report) {
	if *v != (IPv6{}) && !r.given(ipv6Path.key("nodePrefix")) {
		v.NodePrefix = 64
	}
}

func (v IPv6) check(r *report, nodes int, p keyPath) {
	spare := v.NodePrefix - v.Pods.Bits()
	switch {
	case v == IPv6{} || !r.sound(p):
	case !v.Pods.IsValid() || !v.Services.IsValid():
		r.fail(p, "dual stack needs both ranges; give pods and services")
	case v.Services.Bits() < 108 || v.Services.Bits() > 124:
		r.fail(p.key("services"), "kubeadm refuses a service range of this size; use a /108 to /124")
	case v.Pods.Overlaps(v.Services.Prefix):
		r.fail(p.key("services"), "the service range %s overlaps the pod range %s; move one of them", v.Services, v.Pods)
	case v.NodePrefix > 120:
		r.fail(p.key("nodePrefix"), "%d is not a usable prefix length; use 120 or less, such as 64", v.NodePrefix)
	case spare > 16:
		r.fail(p.key("pods"), "nodePrefix %d is more than 16 bits longer than the pod range %s, which kubeadm refuses; narrow pods or lower nodePrefix", v.NodePrefix, v.Pods)
	case spare < 0 || nodes > 1<<spare:
		r.fail(p.key("pods"), "the pod range %s is too small to give each node a /%d; widen pods or raise nodePrefix", v.Pods, v.NodePrefix)
	}
}
