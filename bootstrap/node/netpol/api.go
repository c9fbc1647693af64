package netpol

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"github.com/kiln/kiln/bootstrap/kube"
)

// These are the parts of the API's objects that decide a verdict. Nothing else is decoded or kept.

type labels map[string]string

type metadata struct {
	Namespace, Name, UID, ResourceVersion string
	Labels                                labels
	Annotations                           struct {
		// Mirror is the UID by which the kubelet knows a static pod.
		Mirror string `json:"kubernetes.io/config.mirror"`
	}
}

// Meta lets kube.Follow resume.
func (m metadata) Meta() kube.ObjectMeta { return kube.ObjectMeta{ResourceVersion: m.ResourceVersion} }

type namespace struct {
	metadata `json:"metadata"`
}

type apiPod struct {
	metadata `json:"metadata"`
	Spec     struct {
		NodeName                   string
		HostNetwork                bool
		Containers, InitContainers []struct {
			Ports         []namedPort
			RestartPolicy string
		}
	}
	Status struct {
		Phase  string
		PodIPs []struct{ IP string }
	}
}

type namedPort struct {
	Name, Protocol string
	Number         uint16 `json:"containerPort"`
}

// pod is what is kept of an apiPod, and stays the same through most of its changes.
type pod struct {
	namespace, uid string
	labels         labels
	ports          []namedPort
	addresses      []netip.Addr
}

func (a apiPod) pod() *pod {
	p := &pod{namespace: a.Namespace, uid: cmp.Or(a.Annotations.Mirror, a.UID), labels: a.Labels}
	for i, c := range slices.Concat(a.Spec.Containers, a.Spec.InitContainers) {
		if sidecar := c.RestartPolicy == "Always"; sidecar || i < len(a.Spec.Containers) {
			p.ports = append(p.ports, c.Ports...)
		}
	}
	p.ports = slices.DeleteFunc(p.ports, func(n namedPort) bool { return n.Name == "" })
	// A pod that has ended keeps an address in its status that another may have by now.
	if a.Spec.HostNetwork || a.Status.Phase == "Succeeded" || a.Status.Phase == "Failed" {
		return p
	}
	for _, ip := range a.Status.PodIPs {
		if address, err := netip.ParseAddr(ip.IP); err == nil && address.Zone() == "" {
			p.addresses = append(p.addresses, address.Unmap())
		}
	}
	return p
}

// numbers resolves a port's name.
func (p *pod) numbers(of port) (found []uint16) {
	for _, n := range p.ports {
		if n.Name == of.Port.Name && n.Protocol == of.Protocol {
			found = append(found, n.Number)
		}
	}
	return found
}

// policy has been through the API server, which fills in the types and protocols.
type policy struct {
	metadata `json:"metadata"`
	Spec     struct {
		PodSelector     selector
		PolicyTypes     []string
		Ingress, Egress []rule
	}
}

type rule struct {
	Ports    []port
	From, To []peer
}

type port struct {
	Protocol string
	Port     nameOrNumber
	EndPort  uint16
}

// nameOrNumber is zero for all ports.
type nameOrNumber struct {
	Name   string
	Number uint16
}

func (n *nameOrNumber) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		return json.Unmarshal(text, &n.Name)
	}
	return json.Unmarshal(text, &n.Number)
}

// peer matches nothing if it is of a kind that a later Kubernetes has added.
type peer struct {
	PodSelector, NamespaceSelector *selector
	IPBlock                        *ipBlock
}

func (p peer) selectsPods() bool { return p.PodSelector != nil || p.NamespaceSelector != nil }

// ipBlock stays text, so that one policy that cannot be read does not hide the others.
type ipBlock struct {
	CIDR   string
	Except []string
}

type block struct {
	prefix netip.Prefix
	except []netip.Prefix
}

// parse refuses the forms that Kubernetes once took, and that programs read in different ways.
func (b ipBlock) parse() (block, error) {
	var all []netip.Prefix
	for _, text := range slices.Concat([]string{b.CIDR}, b.Except) {
		prefix, err := netip.ParsePrefix(text)
		if err != nil || prefix.Addr().Is4In6() {
			return block{}, fmt.Errorf("the ipBlock with %q allows nothing; write that as in 192.0.2.0/24 or 2001:db8::/32", text)
		}
		all = append(all, prefix.Masked())
	}
	return block{all[0], all[1:]}, nil
}

func (b block) contains(a netip.Addr) bool {
	return b.prefix.Contains(a) && !slices.ContainsFunc(b.except, func(p netip.Prefix) bool { return p.Contains(a) })
}

type selector struct {
	MatchLabels      labels
	MatchExpressions []struct {
		Key, Operator string
		Values        []string
	}
}

// matches is true for a selector that is absent.
func (s *selector) matches(l labels) bool {
	if s == nil {
		return true
	}
	for key, want := range s.MatchLabels {
		if value, ok := l[key]; !ok || value != want {
			return false
		}
	}
	for _, e := range s.MatchExpressions {
		value, exists := l[e.Key]
		switch in := exists && slices.Contains(e.Values, value); {
		case e.Operator == "In" && in, e.Operator == "NotIn" && !in, e.Operator == "Exists" && exists, e.Operator == "DoesNotExist" && !exists:
		default:
			return false
		}
	}
	return true
}
