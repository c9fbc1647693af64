package firewall

import (
	"context"
	"errors"
	"math"
	"net/netip"
	"os"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/firewall/gate"
	"github.com/kiln/kiln/bootstrap/node/internal/cni"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// Guard keeps pods from the metadata services. It needs neither the API nor the rendezvous, and works with any pod network.
type Guard struct {
	status  *control.Status
	desired control.Input[protocol.DesiredState]
	address control.Input[netip.Addr]
	// results is cni.ResultsDir, and instanceData is cloud-init's.
	results, instanceData string
	// learnt keeps the service that instanceData names, since pods may start before cloud-init has run again.
	learnt string

	routed, bridged, sent written
}

// NewGuard returns that of this machine.
func NewGuard(status *control.Status, desired control.Input[protocol.DesiredState], address control.Input[netip.Addr]) *Guard {
	return &Guard{
		status: status, desired: desired, address: address,
		results: cni.ResultsDir, instanceData: "/run/cloud-init/instance-data.json", learnt: "/var/lib/kiln/metadata-service",
	}
}

const guarding = "keeping pods from the metadata service"

// Hold is the step before the first pod. It does not insist on the rules for links and bridges, which a container's kernel may lack.
func (g *Guard) Hold(ctx context.Context) {
	_ = g.status.Until(ctx, guarding, func(ctx context.Context) error {
		if err := g.pass(ctx); g.routed == (written{}) {
			return err
		}
		return nil
	})
}

// Run follows Hold, and returns when the context ends. The rules stay.
func (g *Guard) Run(ctx context.Context) {
	const following = "watching for pods that may reach the metadata service"
	var changes control.Value[int]
	go g.status.Step(following, func(ctx context.Context) error {
		return cni.Follow(ctx, g.results, func() {
			g.status.Outcome(following, nil)
			changes.Update(func(n *int) { *n++ })
		})
	}).Run(ctx)
	g.status.Keep(ctx, guarding, control.Resync, g.pass, g.desired, g.address, &changes)
}

func (g *Guard) pass(ctx context.Context) error {
	o, own := g.desired.Get(), g.address.Get()
	settings := o.Cluster.MetadataService
	var b blockade
	var results [][]byte
	var errLearn, errRead error
	if !settings.Allows("*") {
		var learnt netip.Addr
		learnt, errLearn = g.learn()
		b.services = append(hosts(services), single(learnt))
		if len(settings.Allow) > 0 {
			results, errRead = cni.Read(g.results)
		}
	}
	for _, text := range results {
		// Another pod may have the address of one from before a reboot.
		if pod := cni.Parse(text); settings.Allows(pod.Namespace) && host.Exists(pod.NetNS) {
			b.allowed = append(b.allowed, pod)
		}
	}
	return errors.Join(errLearn, errRead, g.bridged.write(ctx, b.bridged(), ""), g.routed.write(ctx, b.routed(), ""),
		g.sent.write(ctx, b.sent(exits(own, services[0])), ""), setGate(b.redirected(), o, own))
}

// redirected is for pod networks that route in eBPF.
func (b blockade) redirected() gate.Gate {
	g := gate.Gate{Name: "kiln_metadata"}
	for _, s := range b.services {
		g.Closed = append(g.Closed, gate.Target{Address: s.Addr(), Last: dnsPort - 1}, gate.Target{Address: s.Addr(), First: dnsPort + 1, Last: math.MaxUint16})
	}
	for _, pod := range b.allowed {
		g.Exempt = append(g.Exempt, pod.Addresses...)
	}
	return g
}

func (g *Guard) learn() (address netip.Addr, err error) {
	text, _ := os.ReadFile(g.instanceData)
	if address = serviceIn(text); address.IsValid() {
		_, err = host.WriteFile(g.learnt, []byte(address.String()), 0o644)
		return address, err
	}
	text, _ = os.ReadFile(g.learnt)
	address, _ = netip.ParseAddr(string(text))
	return address, nil
}
