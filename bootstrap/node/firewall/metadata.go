package firewall

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/node/internal/cni"
)

// The tables have one name, in the families that see a pod's packets as they are routed, bridged and sent.
const (
	routedTable  table = "inet kiln-metadata"
	bridgedTable table = "bridge kiln-metadata"
	sentTable    table = "netdev kiln-metadata"
)

// services are the metadata services of the clouds that the image's cloud-init knows.
var services = []netip.Addr{
	netip.MustParseAddr("169.254.169.254"),
	netip.MustParseAddr("168.63.129.16"),      // Azure's wire server
	netip.MustParseAddr("100.100.100.200"),    // Alibaba
	netip.MustParseAddr("169.254.42.42"),      // Scaleway
	netip.MustParseAddr("fd00:42::42"),        // Scaleway
	netip.MustParseAddr("fd00:ec2::254"),      // AWS
	netip.MustParseAddr("fd20:ce::254"),       // GCE
	netip.MustParseAddr("fe80::a9fe:a9fe"),    // OpenStack and others
	netip.MustParseAddr("fd00:c1::a9fe:a9fe"), // Oracle
	netip.MustParseAddr("fd00:a9fe:a9fe::1"),  // Akamai
}

// asks leaves DNS and time alone, which GCE, Azure and Oracle serve at the same addresses.
var asks = fmt.Sprint("tcp dport != ", dnsPort)

const dnsPort = 53

// linkName is fit to stand in a rule.
var linkName = regexp.MustCompile(`^[\w.-]{1,15}$`)

// serviceIn returns the address from which cloud-init says that it read the metadata, if any. CloudStack's is each network's own router.
func serviceIn(instanceData []byte) (address netip.Addr) {
	var data struct{ V1 struct{ Subplatform string } }
	_ = json.Unmarshal(instanceData, &data) // Half a file names nothing.
	if source, ok := strings.CutPrefix(data.V1.Subplatform, "metadata ("); ok {
		if u, err := url.Parse(strings.TrimSuffix(source, ")")); err == nil {
			address, _ = netip.ParseAddr(u.Hostname())
		}
	}
	return address.WithZone("").Unmap()
}

// blockade is all that the rules for the metadata services follow from.
type blockade struct {
	services []netip.Prefix
	// allowed are the pods that may pass.
	allowed []cni.Result
}

// chains has a hook's chain lead what matches to one that refuses all but the machine itself and the allowed pods.
func (b blockade) chains(name, hook, match, refusal string) []chain {
	var allowed []netip.Prefix
	for _, pod := range b.allowed {
		allowed = append(allowed, hosts(pod.Addresses)...)
	}
	return []chain{
		{name + "-asks", "", append(eachFamily("", "saddr", allowed, "accept"), "fib saddr type local accept", refusal)},
		{name, hook, eachFamily("", "daddr", b.services, match+" goto "+name+"-asks")},
	}
}

// routed is for pods whose packets the node routes. It refuses at once where it can, since clouds' libraries try the service first.
func (b blockade) routed() string {
	// The clouds' load balancers check on pods from these addresses, and need their answers.
	const answers = "ct direction reply accept"
	chains := slices.Concat(b.chains("forward", "forward priority -10", asks, "reject with tcp reset"), b.chains("leaving", leaving, asks, "drop"))
	for i, c := range chains {
		if c.hook == "" {
			chains[i].rules = slices.Insert(c.rules, 0, answers)
		}
	}
	return routedTable.script("", chains...)
}

// sent is for pod networks that go around the node's IP stack, as macvlan does.
func (b blockade) sent(links map[int]string) string {
	var chains []chain
	for index, name := range links {
		chains = append(chains, b.chains(fmt.Sprint("link-", index), fmt.Sprintf("egress device %q priority 0", name), asks+" tcp flags & (syn | ack) == syn", "drop")...)
	}
	slices.SortFunc(chains, func(a, b chain) int { return strings.Compare(a.name, b.name) })
	return sentTable.script("", chains...)
}

// bridged keeps a pod from taking the address of an allowed one on the same bridge.
func (b blockade) bridged() string {
	var rules []string
	for _, pod := range b.allowed {
		var links []string
		for _, name := range pod.Links {
			if linkName.MatchString(name) {
				links = append(links, fmt.Sprintf("%q", name))
			}
		}
		if links != nil {
			rules = append(rules, eachFamily(`iifname "veth*" iifname != { `+strings.Join(links, ", ")+" }", "saddr", hosts(pod.Addresses), "drop")...)
		}
	}
	if rules == nil {
		return bridgedTable.deletion()
	}
	// The kernel has taken off one tag, and a second would hide the address from those rules.
	rules = append(rules, `iifname "veth*" meta protocol { 8021q, 8021ad } drop`)
	return bridgedTable.script("", chain{"arriving", "prerouting priority -200", rules})
}
