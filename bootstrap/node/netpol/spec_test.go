package netpol

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
)

// This file is the specification of NetworkPolicy, read as plainly as can be. It shares no code with the compiler.

type specSelector struct {
	MatchLabels      map[string]string `json:"matchLabels,omitempty"`
	MatchExpressions []specExpression  `json:"matchExpressions,omitempty"`
}

type specExpression struct {
	Key      string   `json:"key"`
	Operator string   `json:"operator"`
	Values   []string `json:"values,omitempty"`
}

type specBlock struct {
	CIDR   netip.Prefix   `json:"cidr"`
	Except []netip.Prefix `json:"except,omitempty"`
}

type specPeer struct {
	Pods       *specSelector `json:"podSelector,omitempty"`
	Namespaces *specSelector `json:"namespaceSelector,omitempty"`
	Block      *specBlock    `json:"ipBlock,omitempty"`
}

type specPort struct {
	Protocol string `json:"protocol"`
	// Port is a number, a name or nil, as in the API.
	Port    any `json:"port,omitempty"`
	EndPort int `json:"endPort,omitempty"`
}

type specRule struct {
	Ports []specPort `json:"ports,omitempty"`
	From  []specPeer `json:"from,omitempty"`
	To    []specPeer `json:"to,omitempty"`
}

type specPolicy struct {
	namespace string
	Pods      specSelector `json:"podSelector"`
	Types     []string     `json:"policyTypes"`
	Ingress   []specRule   `json:"ingress,omitempty"`
	Egress    []specRule   `json:"egress,omitempty"`
}

type specContainerPort struct {
	Name     string `json:"name"`
	Protocol string `json:"protocol"`
	Number   int    `json:"containerPort"`
}

// specHost is a pod if it has a namespace, and otherwise a node or a machine outside.
type specHost struct {
	name, namespace, node string
	labels                map[string]string
	ports                 []specContainerPort
	// addresses are IPv4 and IPv6.
	addresses [2]netip.Addr
}

type specCluster struct {
	namespaces map[string]map[string]string
	policies   map[string]specPolicy
}

type connection struct {
	from, to *specHost
	family   int
	protocol string
	port     int
}

func (c connection) String() string {
	return fmt.Sprintf("%s to %s at %s, %s %d", c.from.name, c.to.name, c.to.addresses[c.family], c.protocol, c.port)
}

func (s specSelector) selects(labels map[string]string) bool {
	ok := true
	for key, value := range s.MatchLabels {
		ok = ok && labels[key] == value
	}
	for _, e := range s.MatchExpressions {
		value := labels[e.Key]
		ok = ok && map[string]bool{
			"In": slices.Contains(e.Values, value), "NotIn": !slices.Contains(e.Values, value), "Exists": value != "", "DoesNotExist": value == "",
		}[e.Operator]
	}
	return ok
}

func (s specCluster) allows(c connection) bool {
	fromOwnNode := c.from.name == c.to.node
	return s.side("Egress", c.from, c.to, c) && (fromOwnNode || s.side("Ingress", c.to, c.from, c))
}

func (s specCluster) side(kind string, subject, other *specHost, c connection) bool {
	isolated := false
	for _, p := range s.policies {
		if p.namespace != subject.namespace || !p.Pods.selects(subject.labels) || !slices.Contains(p.Types, kind) {
			continue
		}
		isolated = true
		for _, r := range map[string][]specRule{"Ingress": p.Ingress, "Egress": p.Egress}[kind] {
			peers := map[string][]specPeer{"Ingress": r.From, "Egress": r.To}[kind]
			peerFits := len(peers) == 0 || slices.ContainsFunc(peers, func(peer specPeer) bool { return s.isPeer(peer, p.namespace, other, c.family) })
			if peerFits && (len(r.Ports) == 0 || slices.ContainsFunc(r.Ports, c.isTo)) {
				return true
			}
		}
	}
	return !isolated
}

func (s specCluster) isPeer(p specPeer, policyNamespace string, h *specHost, family int) bool {
	switch {
	case p.Block != nil:
		inside := p.Block.CIDR.Contains(h.addresses[family])
		for _, except := range p.Block.Except {
			inside = inside && !except.Contains(h.addresses[family])
		}
		return inside
	case h.namespace == "", p.Pods != nil && !p.Pods.selects(h.labels):
		return false
	case p.Namespaces == nil:
		return h.namespace == policyNamespace
	}
	return p.Namespaces.selects(s.namespaces[h.namespace])
}

func (c connection) isTo(p specPort) bool {
	if p.Protocol != c.protocol {
		return false
	}
	switch port := p.Port.(type) {
	case string:
		return slices.Contains(c.to.ports, specContainerPort{port, c.protocol, c.port})
	case int:
		return c.port == port || c.port > port && c.port <= p.EndPort
	}
	return true
}

// dice make policies from so few words that they often match.
type dice struct {
	*rand.Rand
	hosts []*specHost
}

var (
	someNamespaces = []string{"x", "y"}
	someProtocols  = []string{"TCP", "UDP", "SCTP"}
	somePorts      = []int{80, 81, 82, 83}
)

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

func upTo[T any](d dice, most int, one func() T) (all []T) {
	for range d.IntN(most + 1) {
		all = append(all, one())
	}
	return all
}

func (d dice) key() string   { return pick(d, "app", "tier") }
func (d dice) value() string { return pick(d, "a", "b") }

func (d dice) labels(most int) map[string]string {
	l := map[string]string{}
	for _, key := range upTo(d, most, d.key) {
		l[key] = d.value()
	}
	return l
}

func (d dice) selector() *specSelector {
	return &specSelector{d.labels(d.IntN(2)), upTo(d, 1, func() specExpression {
		e := specExpression{Key: d.key(), Operator: pick(d, "In", "NotIn", "Exists", "DoesNotExist")}
		if e.Operator == "In" || e.Operator == "NotIn" {
			e.Values = []string{d.value(), d.value()}
		}
		return e
	})}
}

func (d dice) peer() specPeer {
	family := d.IntN(2)
	// With the bits of a host, which the API server once took.
	around := func(shorter ...int) netip.Prefix {
		a := pick(d, d.hosts...).addresses[family]
		return netip.PrefixFrom(a, max(a.BitLen()-pick(d, shorter...), 0))
	}
	return pick(d,
		specPeer{Pods: d.selector()}, specPeer{Namespaces: d.selector()}, specPeer{Pods: d.selector(), Namespaces: d.selector()},
		specPeer{Block: &specBlock{around(0, 8, 16, 80, 128), upTo(d, 2, func() netip.Prefix { return around(0, 1, 8) })}},
	)
}

func (d dice) portName() string { return pick(d, "web", "dns") }

func (d dice) port() specPort {
	protocol, number := pick(d, someProtocols...), pick(d, somePorts...)
	return pick(d, specPort{protocol, nil, 0}, specPort{protocol, number, 0}, specPort{protocol, number, number + d.IntN(3)},
		specPort{protocol, d.portName(), 0}, specPort{protocol, d.portName(), 0})
}

func (d dice) containerPorts() (ports []specContainerPort) {
	return upTo(d, 6, func() specContainerPort {
		return specContainerPort{d.portName(), pick(d, someProtocols...), pick(d, somePorts...)}
	})
}

func (d dice) policy(namespace string) specPolicy {
	return specPolicy{
		namespace: namespace, Pods: *d.selector(), Types: pick(d, []string{"Ingress"}, []string{"Egress"}, []string{"Ingress", "Egress"}),
		Ingress: upTo(d, 3, func() specRule { return specRule{Ports: upTo(d, 2, d.port), From: upTo(d, 2, d.peer)} }),
		Egress:  upTo(d, 3, func() specRule { return specRule{Ports: upTo(d, 2, d.port), To: upTo(d, 2, d.peer)} }),
	}
}
