package page

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/manifests"
)

// A view's size does not grow with the cluster's.
const (
	pageSize      = 50
	maxApplicants = 20
	maxVersions   = 8
)

// Query chooses nodes. Its zero value is the first page of all.
type Query struct {
	// Search holds words that must all occur in what a node shows.
	Search string `json:"search"`
	State  string `json:"state"`
	Role   string `json:"role"`
	// Page counts from 0.
	Page int `json:"page"`
}

// View is all that the page shows at one time.
type View struct {
	// Status has only the first applicants, and no nodes.
	Status protocol.Status `json:"status"`
	Shape  formation.Shape `json:"shape"`
	Login  Login           `json:"login"`

	// These count over the whole cluster.
	Applicants int       `json:"applicants"`
	Versions   []Version `json:"versions"`
	// Soonest is the first to end of all nodes' certificates.
	Soonest NodeCertificate `json:"soonest,omitzero"`
	// Roles counts by role and then by state.
	Roles map[string]map[string]int `json:"roles"`

	// States counts the nodes that the query's search and role leave.
	States   map[string]int `json:"states"`
	Matches  int            `json:"matches"`
	Page     int            `json:"page"`
	PageSize int            `json:"pageSize"`
	Nodes    []Node         `json:"nodes"`
}

// Version counts the nodes whose image has one Kubernetes.
type Version struct {
	Kubernetes string `json:"kubernetes"`
	Nodes      int    `json:"nodes"`
}

// NodeCertificate is a certificate and its holder.
type NodeCertificate struct {
	protocol.Certificate
	Node string `json:"node"`
}

// Node is one row.
type Node struct {
	protocol.NodeStatus
	State    string              `json:"state"`
	Timeline membership.Timeline `json:"timeline"`
}

// NewView leaves the shape, the login and the timelines to the caller. stateOf names a node's state.
func NewView(status protocol.Status, q Query, stateOf func(protocol.NodeStatus) string) View {
	v := View{Status: status, Applicants: len(status.Applicants), States: map[string]int{}, PageSize: pageSize, Nodes: []Node{}}
	v.Status.Nodes, v.Status.Applicants = nil, status.Applicants[:min(len(status.Applicants), maxApplicants)]
	v.Roles, v.Versions, v.Soonest = roles(status.Nodes, stateOf), versions(status.Nodes), soonest(status.Nodes)

	var matches []*protocol.NodeStatus
	words := strings.Fields(strings.ToLower(q.Search))
	for i, n := range status.Nodes {
		if q.Role != "" && n.Role != q.Role || !mentions(n, words) {
			continue
		}
		state := stateOf(n)
		if v.States[state]++; q.State == "" || q.State == state {
			matches = append(matches, &status.Nodes[i])
		}
	}
	slices.SortFunc(matches, func(a, b *protocol.NodeStatus) int {
		return cmp.Or(cmp.Compare(rank(a.Runs), rank(b.Runs)), compareNames(a.Name, b.Name))
	})
	v.Matches = len(matches)
	v.Page = max(min(q.Page, (len(matches)-1)/pageSize), 0)
	for _, n := range matches[v.Page*pageSize : min((v.Page+1)*pageSize, len(matches))] {
		v.Nodes = append(v.Nodes, Node{NodeStatus: *n, State: stateOf(*n)})
	}
	return v
}

func mentions(n protocol.NodeStatus, words []string) bool {
	if len(words) == 0 {
		return true
	}
	text := strings.ToLower(strings.Join([]string{n.Name, n.Role, n.Address.String(), n.Kubernetes, string(n.Phase), n.Detail, n.Error, n.Upgrade}, " "))
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

var firstDuties = []manifests.Duty{manifests.ControlPlane, manifests.Etcd, manifests.LB}

// rank puts the few machines that all others depend on first.
func rank(runs []manifests.Duty) int {
	if i := slices.IndexFunc(firstDuties, func(d manifests.Duty) bool { return slices.Contains(runs, d) }); i >= 0 {
		return i
	}
	return len(firstDuties)
}

// compareNames puts worker-9 before worker-10.
func compareNames(a, b string) int {
	stem := func(name string) string {
		return strings.TrimRightFunc(name, func(r rune) bool { return '0' <= r && r <= '9' })
	}
	return cmp.Or(strings.Compare(stem(a), stem(b)), cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

func roles(nodes []protocol.NodeStatus, stateOf func(protocol.NodeStatus) string) map[string]map[string]int {
	states := map[string]map[string]int{}
	for _, n := range nodes {
		if states[n.Role] == nil {
			states[n.Role] = map[string]int{}
		}
		states[n.Role][stateOf(n)]++
	}
	return states
}

// versions keeps the commonest, since a node may say anything.
func versions(nodes []protocol.NodeStatus) []Version {
	counts := map[string]int{}
	for _, n := range nodes {
		counts[n.Kubernetes]++
	}
	all := []Version{}
	for version, count := range counts {
		all = append(all, Version{version, count})
	}
	slices.SortFunc(all, func(a, b Version) int {
		return cmp.Or(cmp.Compare(b.Nodes, a.Nodes), strings.Compare(a.Kubernetes, b.Kubernetes))
	})
	return all[:min(len(all), maxVersions)]
}

func soonest(nodes []protocol.NodeStatus) (first NodeCertificate) {
	for _, n := range nodes {
		for _, c := range n.Certificates {
			if first.Node == "" || c.Expires.Before(first.Expires) {
				first = NodeCertificate{c, n.Name}
			}
		}
	}
	return first
}
