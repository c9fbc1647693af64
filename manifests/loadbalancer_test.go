package manifests

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

// balancing is a manifest with the add-on. cluster has further keys of that section, and rest further sections.
func balancing(addresses, cluster, rest string) string {
	return fmt.Sprintf("%simage: {addons: [load-balancer], layers: [vip]}\ncluster: {addons: {load-balancer: {addresses: [%s]}}, %s}\n%s", head, addresses, cluster, rest)
}

const dualStack = "network: {ipv6: {pods: 'fd00:1::/56', services: 'fd00:2::/112'}}"

func TestLoadBalancersAddresses(t *testing.T) {
	c := mustParse(t, balancing("192.0.2.9, 192.0.2.10 - 192.0.2.20, 192.0.2.192/27, 192.0.2.8/32, '2001:DB8::/120'", dualStack, "nodes: {a: {ip: 192.0.2.21}}")).Cluster
	wantJSON(t, c.Addons[LoadBalancer].Addresses, `["192.0.2.9","192.0.2.10-192.0.2.20","192.0.2.192-192.0.2.223","192.0.2.8","2001:db8::-2001:db8::ff"]`)
	for text, want := range map[string]bool{"192.0.2.7": false, "192.0.2.20": true, "192.0.2.224": false, "2001:db8::ff": true, "2001:db8::100": false} {
		if c.GivesToServices(netip.MustParseAddr(text)) != want {
			t.Errorf("GivesToServices(%s) is not %t", text, want)
		}
	}
	if c.GivesToServices(netip.Addr{}) {
		t.Error("no address at all is among them")
	}
}

func TestLoadBalancersMistakes(t *testing.T) {
	for _, c := range [][4]string{
		{"192.0.2.200-220", "", "", "is not an address or a range"},
		{"192.0.2.010", "", "", "is not an address or a range"},
		{"'::ffff:192.0.2.1'", "", "", "is not an address or a range"},
		{"192.0.2.200/24", "", "", "write 192.0.2.0/24 for all of it, or 192.0.2.200 alone"},
		{"192.0.2.20-192.0.2.10", "", "", "write 192.0.2.10-192.0.2.20"},
		{"'192.0.2.1-2001:db8::1'", "", "", "mixes IPv4 and IPv6"},
		{"126.0.0.1-128.0.0.1", "", "", "has reserved addresses"},
		{"'fe80::/120'", dualStack, "", "has reserved addresses"},
		{"192.0.2.255-192.0.3.0", "", "", "ends in .0 or .255"},
		{"192.0.2.0/28, 192.0.2.15-192.0.2.20", "", "", "overlaps 192.0.2.0-192.0.2.15"},
		{"10.233.127.250-10.233.128.9", "", "", "which is cluster.network.pods"},
		{"10.233.0.9", "", "", "which is cluster.network.services"},
		{"'fd00:2::9'", dualStack, "", "which is cluster.network.ipv6.services"},
		{"'2001:db8::9'", "", "", "set cluster.network.ipv6"},
		{"192.0.2.0/24", "endpoint: {mode: vip, address: 192.0.2.100}", "", "includes 192.0.2.100, which is cluster.endpoint.address"},
		{"192.0.2.0/24", "", "nodes: {a: {ip: 192.0.2.5}}", "which is nodes.a.ip"},
		{"192.0.2.0/24", "", "rendezvous: {urls: ['https://192.0.2.5:7443']}", "which is rendezvous.urls[0]"},
		{"192.0.2.5", "", "nodes: {a: {network: {interfaces: {eth0: {addresses: [192.0.2.5/24], routes: [{to: default, via: 192.0.2.1}]}}}}}", "eth0.addresses[0]"},
		{"192.0.2.1", "", "nodes: {a: {network: {interfaces: {eth0: {addresses: [192.0.2.5/24], routes: [{to: default, via: 192.0.2.1}]}}}}}", "routes[0].via"},
		{"192.0.2.9", "kubeProxy: {mode: none}", "", "without kube-proxy"},
		{"192.0.2.9", "kubeProxy: {mode: ipvs, config: {ipvs: {strictARP: false}}}", "", "must be true with the add-on"},
		{strings.Repeat("192.0.2.9,", 257), "", "", "the limit is 256"},
	} {
		wantOne(t, balancing(c[0], c[1], c[2]), c[3])
	}
}

func TestLoadBalancerMakesARPStrict(t *testing.T) {
	proxy := func(settings string) Object {
		return mustParse(t, balancing("192.0.2.9", "kubeProxy: "+settings, "")).Cluster.KubeProxy.Config
	}
	wantJSON(t, proxy("{mode: ipvs, config: {ipvs: {scheduler: lc}}}"), `{"ipvs":{"scheduler":"lc","strictARP":true}}`)
	wantJSON(t, proxy("{mode: nftables}"), `null`)
}

func TestAFolderMayBeNamedLoadBalancer(t *testing.T) {
	stored := map[string]AddonObjects{LoadBalancer: {Namespace: "own"}}
	own := mustParse(t, head+"image: {addons: [./load-balancer]}\ncluster: {addons: {load-balancer: {}}}")
	if m, err := own.KeepObjects(stored); err != nil || len(m.Objects) != 1 || m.Cluster.HasLoadBalancer() {
		t.Errorf("the user's own add-on has %v: %v", m.Objects, err)
	}
	if _, err := own.KeepObjects(nil); err == nil {
		t.Error("the built-in add-on stands in for a folder that is missing")
	}
	if m, err := mustParse(t, balancing("192.0.2.9", "", "")).KeepObjects(stored); err != nil || len(m.Objects) != 0 {
		t.Errorf("the built-in add-on inherits %v: %v", m.Objects, err)
	}
}

func FuzzAddressRange(f *testing.F) {
	for _, seed := range []string{"192.0.2.1", "192.0.2.1 - 192.0.2.9", "2001:db8::/64", "192.0.2.0/24"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var read, again AddressRange
		if read.UnmarshalText([]byte(text)) != nil {
			return
		}
		if err := again.UnmarshalText([]byte(read.String())); err != nil || again != read || !read.Contains(read.Last) {
			t.Errorf("%q is %s, and then %s: %v", text, read, again, err)
		}
	})
}
