package formation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// Status describes the cluster, without Revision and Time.
func (s *State) Status() protocol.Status {
	status := protocol.Status{
		Cluster:    s.plan.Name,
		Founder:    s.cluster.Founder,
		Expected:   s.plan.machines,
		Addons:     s.addonStatus(),
		Rollout:    s.rolloutStatus(),
		Change:     s.changeStatus(),
		Nodes:      make([]protocol.NodeStatus, 0, len(s.byName)),
		Applicants: make([]protocol.Applicant, 0, len(s.applicants)),
	}
	status.Health, status.Advice = s.health()
	for _, n := range slices.SortedFunc(maps.Values(s.byName), byName) {
		described := s.describe(n)
		status.Nodes = append(status.Nodes, described)
		if described.Ready {
			status.Ready++
		}
	}
	for _, a := range s.applicants {
		status.Applicants = append(status.Applicants, a.Applicant)
	}
	slices.SortFunc(status.Applicants, func(a, b protocol.Applicant) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.Key, b.Key))
	})
	return status
}

func (s *State) health() (protocol.Health, string) {
	// A control plane not yet heard since a restart is taken at its last word.
	serving := slices.ContainsFunc(s.core, func(n *node) bool { return n.Committed && n.Serving && !n.silent && n.plays(manifests.ControlPlane) })
	switch {
	case s.cluster.Wiped:
		return protocol.HealthWiped, "every machine was removed; for a new cluster, use a new state folder"
	case s.Restoring():
		return protocol.HealthRestoring, s.restoreAdvice()
	case !s.Formed():
		return protocol.HealthForming, s.beforeInit()
	case serving:
		return protocol.HealthRunning, ""
	case s.quorumLost():
		alive, all := s.voters()
		return protocol.HealthQuorumLost, fmt.Sprintf("only %d of etcd's %d members are alive, which is no quorum. Bring the others back; if they are lost for good, a restore is needed. No control plane will init again", alive, all)
	}
	for _, n := range s.core {
		if s.halfJoined(n) && n.silent {
			return protocol.HealthDown, fmt.Sprintf("no API server is ready, and %s went silent while joining. If etcd counts it as a member, bring it back; if it is lost for good, a restore is needed", n.Name)
		}
	}
	return protocol.HealthDown, "no API server is ready; if that lasts, read a control plane's log with kiln node logs"
}

// votes reports whether n is known to be a member of the cluster's etcd.
func (s *State) votes(n *node) bool {
	if n.dismissed() {
		return false
	}
	if s.plan.etcd > 0 {
		return n.Member
	}
	return n.plays(manifests.ControlPlane) && n.Committed
}

func (s *State) voters() (alive, all int) {
	for _, n := range s.core {
		if s.votes(n) {
			all++
			if !n.silent {
				alive++
			}
		}
	}
	// Urgent tasks are at the front.
	for e := s.queue.Front(); e != nil && e.Value.(*task).Urgent; e = e.Next() {
		if e.Value.(*task).Voter {
			all++
		}
	}
	return alive, all
}

func (s *State) quorumLost() bool {
	alive, all := s.voters()
	return !s.serving() && 2*alive <= all
}

func (s *State) describe(n *node) protocol.NodeStatus {
	d := protocol.NodeStatus{
		Name: n.Name, Role: n.Role, Runs: n.Runs, Address: n.Address, Key: shortKey(n.Key), Kubernetes: n.Kubernetes,
		Step: s.step(n), Phase: n.Phase, Since: n.Since, Detail: n.detail, BootID: n.BootID,
		Serving: n.Serving && !n.silent, Silent: n.silent, Error: n.Error, Advice: s.advice(n),
	}
	d.Removal = s.removalProgress(n)
	d.Slots, d.Upgrade = n.Booted.Slots, s.upgradeProgress(n)
	d.Certificates, d.Advice = n.certificates, append(d.Advice, s.overdue(n)...)
	if n.Phase == protocol.PhaseReady {
		// After a reboot the first poll comes before the first report, and must
		// not make the last boot's readiness look fresh.
		d.Seen = n.reported
	} else if n.heard {
		d.Seen = n.seen
	}
	unsettled := s.tasks[n.Name] != nil && !s.onlyMarks(n)
	switch {
	case d.Step == protocol.StepWait && (d.Phase == protocol.PhaseWaiting || d.Detail == ""):
		d.Detail = s.reason(n)
	case unsettled && n.Minted != 0:
		d.Detail = "waiting for a control plane to mint its token"
	case unsettled && d.Phase == protocol.PhaseReady:
		d.Phase, d.Detail = protocol.PhaseStarting, "waiting for a control plane to record it and delete its token"
	}
	d.Ready = d.Phase == protocol.PhaseReady && d.Step == protocol.StepRun && !n.silent
	return d
}

func (s *State) advice(n *node) (advice []string) {
	add := func(format string, args ...any) { advice = append(advice, fmt.Sprintf(format, args...)) }
	if n.silent {
		add("it has stopped reporting: check its power, network and console, or if it is gone for good, run kiln node remove %s", n.Name)
	}
	if n.clockOff() {
		side := "ahead of"
		if n.skew < 0 {
			side = "behind"
		}
		add("its clock is %s %s the rendezvous', so certificates may be refused: set right whichever clock is wrong", n.skew.Abs().Round(time.Second), side)
	}
	if text := s.versionAdvice(n); text != "" {
		add("%s", text)
	}
	if n.Moved.IsValid() {
		if s.addressFixed(n) {
			add("its address changed from %s to %s, but the cluster knows it by the first: give that back, with a static address or a DHCP reservation", n.Address, n.Moved)
		} else {
			add("its address changed from %s to %s, which is reserved or another machine's: give it another", n.Address, n.Moved)
		}
	}
	if n.Error != "" && advice == nil {
		add("it keeps trying; kiln node logs %s shows more", n.Name)
	}
	return advice
}

// APIServer returns the URL that an operator's kubeconfig should name.
func (s *State) APIServer() (string, error) {
	if !s.Formed() {
		return "", refusef("the cluster has not formed yet, and is %s; follow it with kiln status --watch", s.beforeInit())
	}
	endpoint := s.plan.Cluster.Endpoint
	address := endpoint.PublicName
	if address == "" && (endpoint.Mode == manifests.EndpointExternal || endpoint.Mode == manifests.EndpointVIP) {
		address = endpoint.Address
	}
	if address == "" && endpoint.Mode == manifests.EndpointLB {
		address = cmp.Or(endpoint.Address, s.firstAddress(func(n *node) bool { return n.plays(manifests.LB) && !n.silent }))
	}
	address = cmp.Or(address, s.firstAddress((*node).serves),
		s.firstAddress(func(n *node) bool { return n.Committed && n.plays(manifests.ControlPlane) && !n.silent }),
		s.firstAddress(func(n *node) bool { return n.Committed && n.plays(manifests.ControlPlane) }))
	if address == "" {
		return "", refusef("the cluster has no control plane left; a restore is needed")
	}
	return "https://" + manifests.WithPort(address, protocol.APIPort), nil
}

// ServerName is set where the URL's own host would bring one of the user's
// certificates, which a kubeconfig's CA cannot vouch for, or is a balancer's:
// the API's certificate has only those that enrolled before the init.
func (s *State) ServerName(url string) string {
	host := manifests.HostOf(strings.TrimPrefix(url, "https://"))
	if s.plan.ServesOwnCertificate(host) || slices.ContainsFunc(s.core, func(n *node) bool { return n.plays(manifests.LB) && n.Address.String() == host }) {
		return "kubernetes"
	}
	return ""
}

func (s *State) firstAddress(match func(*node) bool) string {
	if i := slices.IndexFunc(s.core, match); i >= 0 {
		n := s.core[i]
		machine := s.plan.nodes[n.Name]
		return cmp.Or(machine.PublicName, cmp.Or(machine.AccessIP, n.Address).String())
	}
	return ""
}

// ClusterName is the served manifest's name.
func (s *State) ClusterName() string { return s.plan.Name }

// Tasks counts those outstanding.
func (s *State) Tasks() int { return s.queue.Len() }
