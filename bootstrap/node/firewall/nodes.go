package firewall

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
)

// Both maps have each Node's address. The first accepts, and the second drops.
const (
	fromNodes = "from-nodes"
	toNodes   = "to-nodes"
	nodeMaps  = "add map " + string(portsTable) + " " + fromNodes + " { typeof ip saddr : verdict; }\n" +
		"add map " + string(portsTable) + " " + toNodes + " { typeof ip daddr : verdict; }\n"
)

// Nodes holds the addresses of the cluster's Nodes. A change of one costs the same however many
// there are. Until they are listed, the kernel keeps those that an earlier kiln-boot gave it.
type Nodes struct {
	changes control.Value[int]

	mu     sync.Mutex
	byName map[string]netip.Addr
	// owners counts the Nodes at each address, since a replacement may come before the old Node goes.
	owners map[netip.Addr]int
	// changed are the addresses that the kernel has yet to hear of, and relisted means all.
	changed  map[netip.Addr]bool
	relisted bool
}

// List replaces all.
func (n *Nodes) List(all map[string]netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.byName, n.owners, n.changed, n.relisted = map[string]netip.Addr{}, map[netip.Addr]int{}, map[netip.Addr]bool{}, true
	for name, address := range all {
		n.set(name, address)
	}
	n.wake()
}

// Set follows List. The zero address removes the Node.
func (n *Nodes) Set(name string, address netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.set(name, address) {
		n.wake()
	}
}

func (n *Nodes) wake() { n.changes.Update(func(count *int) { *count++ }) }

func (n *Nodes) set(name string, address netip.Addr) (changed bool) {
	if !address.Is4() {
		address = netip.Addr{}
	}
	old := n.byName[name]
	if old == address {
		return false
	}
	if delete(n.byName, name); old.IsValid() {
		if n.owners[old]--; n.owners[old] == 0 {
			delete(n.owners, old)
		}
		n.changed[old] = true
	}
	if address.IsValid() {
		n.byName[name], n.changed[address] = address, true
		n.owners[address]++
	}
	return true
}

// script has the changes since the last call, or all of the addresses.
func (n *Nodes) script(whole bool) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	var b strings.Builder
	due := maps.Keys(n.changed)
	if whole = n.byName != nil && (whole || n.relisted); whole {
		due = maps.Keys(n.owners)
	}
	addresses := slices.SortedFunc(due, netip.Addr.Compare)
	for _, m := range []struct{ name, verdict string }{{fromNodes, "accept"}, {toNodes, "drop"}} {
		if whole {
			fmt.Fprintf(&b, "flush map %s %s\n", portsTable, m.name)
		}
		for _, a := range addresses {
			// Adding first makes the deletion succeed when there is no element.
			fmt.Fprintf(&b, "add element %s %s { %s : %s }\n", portsTable, m.name, a, m.verdict)
			if n.owners[a] == 0 {
				fmt.Fprintf(&b, "delete element %s %s { %s }\n", portsTable, m.name, a)
			}
		}
	}
	clear(n.changed)
	n.relisted = false
	return b.String()
}

// Watch is for a node whose pod network does not tell it of the others. It returns when the context ends.
func (n *Nodes) Watch(ctx context.Context, c *kube.Client, status *control.Status) {
	const task = "watching Nodes for the firewall"
	defer status.Outcome(task, nil)
	addressOf := func(node kube.Node) netip.Addr {
		return kube.PeerAddress(node.Status.Addresses, node.Status.Conditions)
	}
	kube.Follow(ctx, c, "/api/v1/nodes", kube.Events[kube.Node]{
		Listed: func(nodes []kube.Node) {
			all := map[string]netip.Addr{}
			for _, node := range nodes {
				all[node.Name] = addressOf(node)
			}
			n.List(all)
			status.Outcome(task, nil)
		},
		Changed: func(node kube.Node, deleted bool) {
			if deleted {
				node.Status.Addresses = nil
			}
			n.Set(node.Name, addressOf(node))
		},
		Failed: func(err error) { status.Outcome(task, err) },
	})
}
