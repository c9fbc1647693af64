package manifests

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxFirewall is the most rules in one place, and the most subnets in one rule.
const maxFirewall = 256

// Firewall says who may connect to a machine.
type Firewall struct {
	// Default is allow, the default, or deny to close every port that the cluster does not need and no rule opens.
	Default string `json:"default,omitempty"`
	// Allow lists rules that each open a port, also one that Kiln keeps closed, such as HAProxy's statistics.
	Allow []FirewallRule `json:"allow,omitempty"`
}

// FirewallRule opens a port.
type FirewallRule struct {
	// Port is a number, or a range such as 30000-32767.
	Port Ports `json:"port"`
	// Protocol is tcp, the default, udp or sctp.
	Protocol string `json:"protocol,omitempty"`
	// From lists the subnets that may connect. Without it, any address may.
	From []Subnet `json:"from,omitempty"`
}

// Ports are one port, or a range with both its ends.
type Ports struct{ First, Last uint16 }

func (p Ports) String() string {
	if p.First == p.Last {
		return fmt.Sprint(p.First)
	}
	return fmt.Sprint(p.First, "-", p.Last)
}

// MarshalText writes what UnmarshalText reads.
func (p Ports) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads 9100 or 30000-32767.
func (p *Ports) UnmarshalText(text []byte) error {
	first, last, isRange := strings.Cut(string(text), "-")
	if !isRange {
		last = first
	}
	number := func(digits string) uint16 {
		n, err := strconv.ParseUint(digits, 10, 16)
		if err != nil || digits[0] == '0' {
			return 0
		}
		return uint16(n)
	}
	read := Ports{number(first), number(last)}
	if read.First == 0 || read.Last < read.First {
		return Inputf("%s is not a port; write a number from 1 to 65535, or a range such as 30000-32767", quote(string(text)))
	}
	*p = read
	return nil
}

// Denies reports whether a port is closed unless something opens it.
func (f Firewall) Denies() bool { return f.Default == "deny" }

// Transport is the rule's protocol.
func (r FirewallRule) Transport() string { return cmp.Or(r.Protocol, "tcp") }

func (r FirewallRule) equal(other FirewallRule) bool {
	return r.Port == other.Port && r.Transport() == other.Transport() && slices.Equal(r.From, other.From)
}

func (f Firewall) merge(over Firewall) Firewall {
	merged := Firewall{Default: cmp.Or(over.Default, f.Default)}
	for _, rule := range slices.Concat(f.Allow, over.Allow) {
		if rule.From = slices.Clone(rule.From); !slices.ContainsFunc(merged.Allow, rule.equal) {
			merged.Allow = append(merged.Allow, rule)
		}
	}
	return merged
}

// within returns the path in f of a setting p of merged, since a rule has another index in the place that it came from.
func (f Firewall) within(merged Firewall, p keyPath) keyPath {
	rules := pathOf("firewall", "allow")
	for i, rule := range merged.Allow {
		if rest, ok := strings.CutPrefix(string(p), string(rules.index(i))); ok {
			return rules.index(slices.IndexFunc(f.Allow, rule.equal)) + keyPath(rest)
		}
	}
	return p
}

func (f Firewall) check(r *report, p keyPath) {
	if f.Default != "" {
		checkChoice(r, p.key("default"), f.Default, "a firewall's default", "allow", "deny")
	}
	if len(f.Allow) > maxFirewall {
		r.fail(p.key("allow"), "has %d rules, and the limit is %d; join some with ranges of ports", len(f.Allow), maxFirewall)
		return
	}
	for i, rule := range f.Allow {
		p := p.key("allow").index(i)
		if rule.Port == (Ports{}) && r.sound(p.key("port")) {
			r.fail(p, "needs a port; write it like {port: 9100, from: [192.0.2.0/24]}")
		}
		checkChoice(r, p.key("protocol"), rule.Transport(), "a protocol", "tcp", "udp", "sctp")
		// A list that was emptied, or commented out, must not open the port to all.
		if _, blank := r.blanks[p.key("from")]; blank || rule.From != nil && len(rule.From) == 0 {
			r.fail(p, "has an empty from; list subnets there, or leave from out to admit any address")
		}
		if len(rule.From) > maxFirewall {
			r.fail(p.key("from"), "has %d subnets, and the limit is %d; use wider ones", len(rule.From), maxFirewall)
		}
	}
}

// MetadataService says which pods may reach a cloud's metadata service, which holds the machine's user-data.
type MetadataService struct {
	// Allow lists the namespaces whose pods may reach a cloud's metadata service, and so read the machine's user-data. "*" is every namespace.
	Allow []string `json:"allow,omitempty"`
}

// Allows reports whether the namespace's pods may.
func (m MetadataService) Allows(namespace string) bool {
	return slices.Contains(m.Allow, namespace) || slices.Contains(m.Allow, "*")
}

func (m MetadataService) check(r *report, p keyPath) {
	checkList(r, p.key("allow"), m.Allow, func(p keyPath, name string) {
		if name != "*" && !dnsLabel.MatchString(name) {
			r.fail(p, `%s cannot name a namespace; write a whole name, such as kube-system, or "*" for all`, quote(name))
		}
	})
}
