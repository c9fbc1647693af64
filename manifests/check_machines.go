package manifests

import (
	"math/bits"
	"net/netip"
	"slices"
	"strings"
)

func (m Manifest) checkRoles(r *report) {
	named := map[string]int{}
	for _, node := range m.Nodes {
		named[node.Role]++
	}
	for _, name := range sortedKeys(m.Roles) {
		role, p := m.Roles[name], pathOf("roles", name)
		meant := closest(name, duties)
		switch {
		case role.Runs == nil && meant != "" && r.sound(p.key("runs")):
			r.failKey(p, "is not a built-in role and does not say what it runs; did you mean %q?", meant)
			r.refuse(p.key("runs"))
		case !dnsLabel.MatchString(name):
			r.failKey(p, "%s cannot name a role; use at most 63 lower-case letters, digits and dashes, with a letter or digit at each end", quote(name))
		}
		if role.Runs == nil {
			r.fail(p.key("runs"), "a role of your own must say what it runs; add runs: [worker], for instance")
		}
		r.checkRuns(role.Runs, name, p.key("runs"))
		switch {
		case role.Count < 0 || role.Count > maxMachines:
			r.fail(p.key("count"), "%d is not a number of machines; use 0 to %d", role.Count, maxMachines)
		case role.Count < named[name]:
			r.fail(p.key("count"), "is %d, but it includes the named nodes, and this role has %d; raise it or leave it out", role.Count, named[name])
		}
		role.checkForgetAfter(r, p.key("forgetAfter"))
		role.check(r, p)
	}
}

func (r *report) checkRuns(runs []Duty, role string, p keyPath) {
	checkList(r, p, runs, func(p keyPath, d Duty) { checkChoice(r, p, d, "a built-in role", duties...) })
	switch {
	case len(runs) == 0:
		r.fail(p, "is empty; list at least one of %s", either(duties))
	case isDuty(role) && !slices.Contains(runs, Duty(role)) && r.sound(p):
		r.fail(p, "lists all that a machine runs, so with the role %s it must include %[1]s; add it, or choose another role", role)
	case slices.Contains(runs, ControlPlane) && slices.Contains(runs, LB):
		r.fail(p, "control-plane and lb both listen on port 6443; give lb a machine of its own, or use the endpoint mode vip")
	}
}

func (m Manifest) checkNodes(r *report) {
	var addresses []address
	owners := map[netip.Addr]keyPath{}
	endpoint := pathOf("cluster", "endpoint", "address")
	if ip, err := netip.ParseAddr(HostOf(m.Cluster.Endpoint.Address)); err == nil && r.sound(endpoint) {
		addresses = append(addresses, address{endpoint, ip})
		if m.Cluster.Endpoint.Mode == EndpointVIP {
			owners[ip] = endpoint
		}
	}
	roles := m.roleNames()
	for _, name := range sortedKeys(m.Nodes) {
		node, p := m.Nodes[name], pathOf("nodes", name)
		switch {
		case !isHostname(name):
			r.failKey(p, "%s cannot name a node; %s", quote(name), hostnameRule)
		case name == "localhost":
			r.failKey(p, "localhost is every machine's name for itself; give the node one of its own")
		}
		// A role that has had its message may be the one that was meant.
		if _, ok := m.Roles[node.Role]; !ok && !r.full() && !r.isRefused(pathOf("roles")) && r.sound(pathOf("roles", closest(node.Role, roles))) {
			r.fail(p.key("role"), "there is no role %s; %s", quote(node.Role), suggest(node.Role, roles))
		} else if !ok {
			r.refuse(p.key("role"))
		}
		if r.given(p.key("runs")) {
			r.checkRuns(node.Runs, node.Role, p.key("runs"))
		}
		if owner, taken := owners[node.IP]; taken {
			r.fail(p.key("ip"), "%s is also %s; give each its own address", node.IP, owner)
		} else if node.IP.IsValid() {
			owners[node.IP] = p.key("ip")
			addresses = append(addresses, address{p.key("ip"), node.IP})
		}
		node.check(r, p)
	}
	for i, u := range m.Rendezvous.URLs {
		if ip, err := netip.ParseAddr(HostOf(strings.TrimPrefix(u, "https://"))); err == nil && r.given(pathOf("rendezvous", "urls").index(i)) {
			addresses = append(addresses, address{pathOf("rendezvous", "urls").index(i), ip})
		}
	}
	m.Cluster.Network.checkOutside(r, addresses)
	checkLoadBalancer(r, m, addresses)
}

// census reports whether it is certain how many machines run what.
func (m Manifest) census(r *report) bool {
	for name := range m.Roles {
		if !r.sound(pathOf("roles", name, "count"), pathOf("roles", name, "runs")) {
			return false
		}
	}
	for name := range m.Nodes {
		if !r.sound(pathOf("nodes", name, "role"), pathOf("nodes", name, "runs")) {
			return false
		}
	}
	return !r.isRefused(pathOf("roles")) && !r.isRefused(pathOf("nodes"))
}

// whoRuns is the setting to point at in a message about a duty's machines.
func (m Manifest) whoRuns(d Duty) keyPath {
	for _, g := range slices.Backward(m.groups()) {
		if !g.plays(d) {
			continue
		}
		if g.node != "" {
			return pathOf("nodes", g.node)
		}
		return pathOf("roles", g.role, "count")
	}
	return pathOf("roles", string(d), "count")
}

func (m Manifest) checkTopology(r *report) {
	m.checkLayers(r)
	if !m.census(r) {
		return
	}
	say := func(p keyPath, format string, args ...any) { r.failAt(r.nearest(p).value, p, format, args...) }
	if total := m.count(func(group) bool { return true }); total > maxMachines {
		say(pathOf("roles"), "declares %d machines, and the limit is %d; lower the counts", total, maxMachines)
		return
	}
	switch planes, members := m.Count(ControlPlane), m.Count(Etcd); {
	case planes == 0:
		say(m.whoRuns(ControlPlane), "a cluster needs a control plane; make the count 1, 3 or 5")
	case m.StackedEtcd() && planes%2 == 0:
		say(m.whoRuns(ControlPlane), "%d control planes make an even number of etcd members, which survives no more failures than %d; use %[2]d or %d, or give etcd machines of its own", planes, planes-1, planes+1)
	case !m.StackedEtcd() && members%2 == 0:
		say(m.whoRuns(Etcd), "%d is an even number of etcd members, which survives no more failures than %d; use %[2]d or %d", members, members-1, members+1)
	}
	if m.Cluster.Endpoint.Mode == EndpointLB && m.Count(LB) == 0 {
		r.fail(pathOf("cluster", "endpoint", "mode"), "lb needs a machine that runs lb; add lb: {count: 1} under roles")
	}
	if n := m.Cluster.Network; r.sound(podsPath, prefixPath) {
		nodes := m.count(group.inKubernetes)
		if room := 1 << (n.NodePrefix - n.Pods.Bits()); nodes > room {
			say(r.blame(podsPath, prefixPath, m.whoRuns(Worker)),
				"the pod range %s is too small for %d nodes: it has room for %d with a /%d each; make cluster.network.pods a /%d, or raise nodePrefix",
				n.Pods, nodes, room, n.NodePrefix, max(n.NodePrefix-bits.Len(uint(nodes-1)), 0))
		}
	}
}

// checkLayers refuses a role or an endpoint whose program is not in the image.
func (m Manifest) checkLayers(r *report) {
	if !r.sound(pathOf("image", "layers")) {
		return
	}
	need := func(p keyPath, layer string) {
		if !slices.Contains(m.Image.Layers, layer) {
			r.failKey(p, "needs the layer %s, which the image lacks; add %[1]s to image.layers", layer)
		}
	}
	for _, duty := range []Duty{LB, NFS} {
		var users []keyPath
		for _, name := range sortedKeys(m.Roles) {
			if p := pathOf("roles", name); r.given(p) && slices.Contains(m.Roles[name].Runs, duty) {
				users = append(users, p)
			}
		}
		for _, name := range sortedKeys(m.Nodes) {
			if slices.Contains(m.Nodes[name].Runs, duty) {
				users = append(users, pathOf("nodes", name))
			}
		}
		if len(users) > 0 {
			need(users[0], string(duty))
		}
	}
	if m.Rendezvous.Hosted {
		need(hostedPath, RendezvousLayer)
	}
	if m.Cluster.Endpoint.Mode == EndpointVIP {
		need(pathOf("cluster", "endpoint", "mode"), "vip")
	}
}
