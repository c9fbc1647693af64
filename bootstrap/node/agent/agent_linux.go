// Package agent is kiln-boot's life on a node: it enrols, runs kubeadm when its
// turn comes, and then keeps the node's part of the cluster going.
package agent

import (
	"context"
	"crypto/ecdsa"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/internal/balancer"
	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/containerd"
	"github.com/kiln/kiln/bootstrap/node/slot"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

// resync is how often settled work is checked again.
const resync = time.Minute

type agent struct {
	status
	image  osimage.Contents
	memory *memory
	key    *ecdsa.PrivateKey
	// slots is nil on a machine that has none.
	slots *slot.Machine

	userData userData

	address value[netip.Addr]
	// orders start as the remembered ones, which have no Step.
	orders value[protocol.DesiredState]
	// wanted are the orders as they came. Their settings reach orders only in a turn, which holds changing.
	wanted           value[protocol.DesiredState]
	taking, changing sync.Mutex
	// rendezvous is nil until the node has enrolled.
	rendezvous atomic.Pointer[client.Client]

	probe balancer.Probe
	// serving is whether this control plane's own API server is ready.
	serving value[bool]
	nodes   value[[]node]
	// blind is whether the Nodes have been out of sight for too long to be believed.
	blind value[bool]
	// unlabelled names the Nodes that have yet to get their admission's labels.
	unlabelled value[[]string]
	dnsFits    value[bool]
}

// Run works until the context ends. It fails only on what no retry can mend.
func Run(ctx context.Context) error {
	a, err := open()
	if err != nil {
		return err
	}
	return a.untilDismissed(ctx, a.live)
}

func (a *agent) live(ctx context.Context) error {
	a.enter(protocol.PhasePreparing, "")
	if err := a.until(ctx, "undoing a change", a.undoInterrupted); err != nil {
		return err
	}
	a.openSlots()
	go a.keepTrial(ctx)
	go a.followAddress(ctx)

	// The images take longest and need no user-data, so they come first.
	imported := make(chan error, 1)
	go func() { imported <- a.until(ctx, "importing images", a.importImages) }()
	go a.talk(ctx)

	o, err := a.orders.await(ctx, func(o protocol.DesiredState) bool { return o.Machine.Name != "" })
	if err != nil {
		return err
	}
	if err := a.until(ctx, "preparing the machine", a.prepare); err != nil {
		return err
	}
	go a.keepCertificates(ctx)
	a.startDaemons(ctx, o.Machine)
	a.enter(protocol.PhasePreparing, "importing images")
	if err := <-imported; err != nil {
		return err
	}
	go a.runUpgrades(ctx)
	if !o.Machine.InKubernetes() {
		go a.followSettings(ctx, o)
		go a.takeTurns(ctx)
		return a.runOutsideKubernetes(ctx)
	}

	if err := a.until(ctx, "starting containerd", func(ctx context.Context) error {
		// A mended manifest may be what it takes.
		return containerd.Start(ctx, a.image, a.orders.get())
	}); err != nil {
		return err
	}
	go a.followSettings(ctx, o)
	if err := a.startBalancer(ctx); err != nil {
		return err
	}
	if err := a.becomeMember(ctx); err != nil {
		return err
	}
	return a.runMember(ctx, o.Machine.Plays(manifests.ControlPlane))
}

func open() (*agent, error) {
	text, err := os.ReadFile(osimage.ContentsPath)
	if err != nil {
		return nil, err
	}
	a := &agent{}
	if a.image, err = osimage.ParseContents(text); err != nil {
		return nil, err
	}
	if a.memory, a.key, err = openMemory(memoryPath); err != nil {
		return nil, err
	}
	a.orders.set(a.memory.get().DesiredState)
	a.reportParts()
	bootID, err := host.BootID()
	a.report.update(func(r *protocol.Report) { r.BootID = bootID })
	return a, err
}

// importImages starts with what every node needs, and adds what the machine's
// role needs once that is known.
func (a *agent) importImages(ctx context.Context) error {
	outside := func(o protocol.DesiredState) bool { return o.Machine.Name != "" && !o.Machine.InKubernetes() }
	o := a.orders.get()
	if outside(o) {
		return nil
	}
	wanted, stop := a.orders.while(ctx, func(o protocol.DesiredState) bool { return !outside(o) }, nil)
	defer stop()
	err := containerd.Prepare(wanted, a.image, o)
	if err == nil && o.Machine.Name == "" {
		if o, err = a.orders.await(wanted, func(o protocol.DesiredState) bool { return o.Machine.InKubernetes() }); err == nil {
			err = containerd.Prepare(wanted, a.image, o)
		}
	}
	if outside(a.orders.get()) {
		return nil
	}
	return err
}

// prepare names the machine and learns the cluster's CA.
func (a *agent) prepare(ctx context.Context) error {
	if err := host.SetHostname(a.orders.get().Machine.Name); err != nil {
		return err
	}
	if err := prepareNetwork(ctx, a.orders.get()); err != nil {
		return err
	}
	if a.memory.get().ClusterCA != "" {
		return nil
	}
	files, err := a.secrets(ctx, protocol.SecretsRequest{})
	if err != nil {
		return err
	}
	return a.memory.remember(func(f *facts) { f.ClusterCA = files["ca.crt"] })
}

// followAddress prefers the address that the node was admitted with, for as long as it has it.
func (a *agent) followAddress(ctx context.Context) {
	from, err := a.ipFrom(ctx)
	if err != nil {
		return
	}
	find := func(context.Context) error {
		address := a.orders.get().Machine.IP
		if _, err := host.Interface(address); err != nil {
			if address, err = host.Address(from.Interface, from.Subnet); err != nil {
				return err
			}
		}
		a.address.set(address)
		a.report.update(func(r *protocol.Report) { r.Address = address })
		return nil
	}
	// DHCP is usually a moment behind, which is no failure.
	for start := time.Now(); find(ctx) != nil && time.Since(start) < resync; {
		if !sleep(ctx, firstPause) {
			return
		}
	}
	a.keep(ctx, "finding the machine's address", 10*time.Second, find, &a.orders)
}
