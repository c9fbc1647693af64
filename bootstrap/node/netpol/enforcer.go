// Package netpol enforces NetworkPolicy on the built-in pod network, with nftables alone. The
// rules stay in the kernel whatever becomes of kiln-boot, and a cluster without a policy has none.
package netpol

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
)

// MarkerPath exists while the cluster has a policy, so that a node knows that after a reboot.
const MarkerPath = "/var/lib/kiln/has-network-policy"

// linger keeps a pod that comes and goes, such as a CronJob's, from having all pods listed each time.
const linger = 10 * time.Minute

// Machine is the kernel and the container runtime.
type Machine interface {
	// ports are those of the bridges now.
	ports() (ports, error)
	// follow calls changed once it listens, and then whenever the ports may have changed. It returns when it no longer listens.
	follow(ctx context.Context, changed func()) error
	// chains are those that the kernel has, all unread.
	chains(context.Context) (ruleset, error)
	nft(ctx context.Context, script string) error
	// forget drops the tracked connections of addresses.
	forget([]netip.Addr) error
	// filtersBridges fails if packets between pods on this node would not meet the rules.
	filtersBridges(ipv6 bool) error
}

// Enforcer keeps the kernel's rules in step with the policies, and with the pods that come and go.
type Enforcer struct {
	Status *control.Status
	// Node is this one's name, and Ranges are the cluster's pod ranges.
	Node    string
	Ranges  []netip.Prefix
	Marker  string
	Machine Machine
	// Listed is set once the policies have been read.
	Listed *control.Value[bool]

	view view
	// applied is what the kernel has, or nil if that is not known. It was last read at checked.
	applied ruleset
	checked time.Time
	// peersNeeded is when a rule last named other pods.
	peersNeeded time.Time
	// reused are the addresses whose earlier pods' connections are still tracked.
	reused []netip.Addr
	// unlisted has, by veth, since when a pod is closed because the API does not list it.
	unlisted map[string]time.Time
}

// Hold is the step before the kubelet starts. It keeps new pods closed until Run knows the policies.
// Where the cluster had none, it tries only once, so that a kernel that cannot enforce any still runs pods.
func (e *Enforcer) Hold(ctx context.Context) {
	_ = e.Status.Until(ctx, "closing new pods until their NetworkPolicies are known", func(ctx context.Context) error {
		err := e.pass(ctx)
		if err != nil && !e.marked() {
			slog.Warn("this node could not enforce a NetworkPolicy: " + err.Error())
			return nil
		}
		return err
	})
}

// Watch feeds Run until the context ends. It may then be called again, with another client.
func (e *Enforcer) Watch(ctx context.Context, c *kube.Client) { e.view.watch(ctx, c, e.Status, e.Node) }

// Run follows Hold, and returns when the context ends. The rules stay.
func (e *Enforcer) Run(ctx context.Context) {
	const following = "watching for new pods"
	go func() {
		_ = e.Status.Until(ctx, following, func(ctx context.Context) error {
			return e.Machine.follow(ctx, func() {
				e.Status.Outcome(following, nil)
				e.view.wake()
			})
		})
	}()
	e.Status.Keep(ctx, "enforcing NetworkPolicy", control.Resync, e.pass, &e.view.changes)
}

func (e *Enforcer) marked() bool {
	_, err := os.Stat(e.Marker)
	return err == nil
}

func (e *Enforcer) mark(exists bool) (err error) {
	if exists {
		_, err = host.WriteFile(e.Marker, nil, 0o644)
	} else if e.marked() {
		err = host.Remove(e.Marker)
	}
	return err
}

func (e *Enforcer) pass(ctx context.Context) (err error) {
	// Now and then all is written again, in case something else has changed it.
	if e.applied == nil || time.Since(e.checked) >= control.Resync {
		if e.applied, err = e.Machine.chains(ctx); err != nil {
			return err
		}
		e.checked = time.Now()
	}
	e.view.mu.Lock()
	listed, exist, forbidden := e.view.policies != nil, len(e.view.policies) > 0, e.view.forbidden
	e.view.mu.Unlock()
	var errMark error
	if listed {
		e.Listed.Set(true)
		errMark = e.mark(exist)
	}
	e.view.wantOwn.Set(exist)
	// A worker that is upgraded before any control plane may not read policies, and goes on as it was.
	if listed && !exist || !listed && forbidden && !e.marked() {
		e.peersNeeded = time.Time{}
		e.view.wantPeers.Set(false)
		return errors.Join(errMark, e.apply(ctx, nil))
	}
	return errors.Join(errMark, e.enforce(ctx))
}

func (e *Enforcer) enforce(ctx context.Context) error {
	ports, err := e.Machine.ports()
	if err != nil {
		return err
	}
	n := node{ranges: e.Ranges, foreign: ports.foreign}
	c, pods, complete := e.compile(n, ports.sandboxes)
	if !complete {
		// Half the truth would cut off what is allowed. The rules that there are keep new pods closed.
		if len(e.applied) > 0 {
			return nil
		}
		for _, s := range ports.sandboxes {
			n.pods = append(n.pods, s.unknown())
		}
		return e.apply(ctx, compile(n).chains)
	}

	// An earlier pod's connections would pass for replies.
	for _, p := range pods {
		if _, open := e.applied[portChain(ingress, p.veth)]; len(e.applied) > 0 && !open && c.isolated[p.veth] {
			e.reused = append(e.reused, p.addresses...)
		}
	}
	slices.SortFunc(e.reused, netip.Addr.Compare)
	e.reused = slices.Compact(e.reused)
	if err = e.Machine.forget(e.reused); err == nil {
		e.reused = nil
	}
	errs := []error{err, e.noteUnlisted(c, ports.sandboxes), e.apply(ctx, c.chains), e.Machine.filtersBridges(len(e.Ranges) > 1)}
	if len(c.faults) > 0 {
		errs = append(errs, errors.New(strings.Join(slices.Sorted(maps.Keys(c.faults)), "; ")))
	}
	return errors.Join(errs...)
}

// noteUnlisted names the pods that have been closed for longer than one that comes or goes is.
func (e *Enforcer) noteUnlisted(c compiled, sandboxes []sandbox) error {
	var errs []error
	unlisted := map[string]time.Time{}
	for _, s := range sandboxes {
		if _, open := c.chains[portChain(ingress, s.veth)]; open {
			continue
		}
		if unlisted[s.veth] = cmp.Or(e.unlisted[s.veth], time.Now()); time.Since(unlisted[s.veth]) >= control.Resync {
			errs = append(errs, fmt.Errorf("the pod %s/%s has no network, since its namespace has policies and the API does not list it; for a static pod, the kubelet's log says why", s.namespace, s.name))
		}
	}
	e.unlisted = unlisted
	return errors.Join(errs...)
}

// compile also asks for the other nodes' pods, for as long as a policy of a pod on this one names any.
func (e *Enforcer) compile(n node, sandboxes []sandbox) (c compiled, pods []local, complete bool) {
	v := &e.view
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.policies == nil || v.own == nil {
		return c, nil, false
	}
	n.policies = v.policies
	for _, s := range sandboxes {
		if known := v.own[s.namespace][s.name]; known != nil && known.uid == s.uid {
			p := *known
			p.addresses = s.addresses
			n.pods = append(n.pods, local{&p, s.veth})
		} else if v.policies[s.namespace] == nil {
			n.pods = append(n.pods, s.unknown())
		}
	}
	if c = compile(n); len(c.groups) > 0 {
		e.peersNeeded = time.Now()
	}
	v.wantPeers.Set(time.Since(e.peersNeeded) < linger)
	if len(c.groups) > 0 && !v.peers.listed() {
		return c, nil, false
	}
	v.peers.fill(c, n.pods)
	return c, n.pods, true
}

func (e *Enforcer) apply(ctx context.Context, want ruleset) error {
	if script := e.applied.script(want); script != "" {
		if err := e.Machine.nft(ctx, script); err != nil {
			e.applied = nil
			return fmt.Errorf("the rules stay as they were: %w", err)
		}
	}
	if e.applied = want; want == nil {
		e.applied = ruleset{}
	}
	return nil
}
