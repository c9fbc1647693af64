package manifests

import (
	"net/netip"
	"strings"
)

// DNS adjusts CoreDNS.
type DNS struct {
	// Address is the service address that pods ask. It defaults to the tenth of the service range.
	Address netip.Addr `json:"address,omitzero"`
	// Upstreams are the servers for other names, each IP or IP:PORT. They default to the node's.
	Upstreams []string `json:"upstreams,omitempty"`
	// Hosts are static names, each with a list of addresses.
	Hosts map[string][]string `json:"hosts,omitempty"`
	// ExternalZone is a zone in which SERVICE.NAMESPACE names a Service's external addresses.
	ExternalZone string `json:"externalZone,omitempty"`
	// EndpointPodNames names a headless Service's endpoints after their pods, not their addresses.
	EndpointPodNames bool `json:"endpointPodNames,omitempty"`
}

// maxUpstreams is CoreDNS' own limit.
const maxUpstreams = 15

func (d DNS) check(r *report, n Network, p keyPath) {
	if a := d.Address; a.IsValid() && r.sound(servicesPath) && (!n.Services.Contains(a.Prev().Prev()) || !n.Services.Contains(a.Next())) {
		r.fail(p.key("address"), "%s is not free in the service range %s; choose an address in it other than the first two and the last", a, n.Services)
	}
	checkList(r, p.key("upstreams"), d.Upstreams, func(p keyPath, text string) {
		if server, err := netip.ParseAddrPort(text); err == nil && server.Port() != 0 {
			text = server.Addr().String()
		}
		n.checkNameserver(r, p, text)
	})
	if len(d.Upstreams) > maxUpstreams {
		r.fail(p.key("upstreams"), "CoreDNS takes %d servers at most; drop some", maxUpstreams)
	}
	for _, name := range sortedKeys(d.Hosts) {
		p := p.key("hosts", name)
		if !isDomain(name) {
			r.failKey(p, "%s is not a DNS name; write NAME: [ADDRESS], in lower case", quote(name))
		} else if len(d.Hosts[name]) == 0 {
			r.fail(p, "has no address; add one, like [192.0.2.7]")
		}
		checkList(r, p, d.Hosts[name], func(p keyPath, text string) { r.checkIP(p, text) })
	}
	// Kubespray's default zone, k8s_external.local, has an underscore.
	if zone := d.ExternalZone; zone != "" && (!isDomain(strings.ReplaceAll(zone, "_", "-")) || strings.HasSuffix("."+n.DNSDomain, "."+zone)) {
		r.fail(p.key("externalZone"), "%s cannot be the external zone; write a DNS domain that does not hold %s", quote(zone), n.DNSDomain)
	}
}

// checkIP accepts either family.
func (r *report) checkIP(p keyPath, text string) netip.Addr {
	ip, err := netip.ParseAddr(text)
	if err != nil || ip.Zone() != "" {
		r.fail(p, "%s is not an IP address; write it like 192.0.2.53", quote(text))
	}
	return ip
}

// checkNameserver refuses one by which CoreDNS would ask itself.
func (n Network) checkNameserver(r *report, p keyPath, text string) {
	if ip := r.checkIP(p, text); ip.IsLoopback() || ip.IsUnspecified() || n.Services.Contains(ip) {
		r.fail(p, "%s is a loopback or service address, so CoreDNS could end up asking itself; name a server outside the cluster", ip)
	}
}
