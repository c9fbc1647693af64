package firewall

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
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
	settings := g.desired.Get().Cluster.MetadataService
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
	return errors.Join(errLearn, errRead, g.bridged.write(ctx, b.bridged(), ""), g.routed.write(ctx, b.routed(), ""), g.sent.write(ctx, b.sent(g.exits()), ""))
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

// exits are the link of the node's address and the one that leads to the usual service, by index.
func (g *Guard) exits() map[int]string {
	links := map[int]string{}
	if link, err := host.Interface(g.address.Get()); err == nil {
		links[link.Index] = link.Name
	}
	routes, _ := netlink.RouteGet(services[0].AsSlice()) // There may be none yet.
	for _, r := range routes {
		if link, err := net.InterfaceByIndex(r.LinkIndex); err == nil {
			links[link.Index] = link.Name
		}
	}
	return links
}
