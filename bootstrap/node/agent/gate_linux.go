package agent

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/kiln/kiln/bootstrap/internal/balancer"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/etcdadmin"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// gate asks the other control planes and etcd members themselves whether a machine may go
// down. The rendezvous has, but learns that one has lost power only half a minute later.
type gate struct {
	memory control.Input[facts]

	probe balancer.Probe
	// standDown fails unless the other members are healthy, and has one of them lead.
	standDown func(ctx context.Context, etcd etcdadmin.Client, peerURL string) error
}

// outage is what a restart takes down, of what the machine has.
type outage struct{ apiServer, etcd bool }

// restart fails unless the cluster can do without those parts of this machine for a while.
func (g gate) restart(ctx context.Context, o protocol.DesiredState, down outage) error {
	stacked := len(o.Etcd) == 0
	controlPlane := o.Machine.Plays(manifests.ControlPlane) && g.memory.Get().Stage == stageMember
	var err error
	switch own := peerURL(o.Machine.IP); {
	case down.etcd && !stacked && o.Machine.Plays(manifests.Etcd):
		err = g.standDown(ctx, etcdFromMember(o), own)
	case down.etcd && stacked && controlPlane:
		err = g.standDown(ctx, etcdFromControlPlane(o, ""), own)
	}
	if err != nil || !controlPlane || !down.apiServer && (!down.etcd || !stacked) {
		return err
	}
	if unready := g.unready(ctx, without(o.ControlPlanes, o.Machine.Name)); len(unready) > 0 && g.probe(ctx, ownAPI(o)) == balancer.Ready {
		return fmt.Errorf("the API server of %s is not ready", unready[0])
	}
	return nil
}

// leave fails if the named machine has the last API server that is ready. Unlike a restart
// it does not wait for all others, since a removal is also how a dead one is mended.
func (g gate) leave(ctx context.Context, o protocol.DesiredState, name string) error {
	if !slices.ContainsFunc(o.ControlPlanes, func(cp protocol.Peer) bool { return cp.Name == name }) {
		return nil
	}
	// The executor is one of the others, and nearly always settles it.
	if o.Machine.Name != name && g.probe(ctx, ownAPI(o)) == balancer.Ready {
		return nil
	}
	if unready := g.unready(ctx, o.ControlPlanes); len(unready) == len(o.ControlPlanes)-1 && !slices.Contains(unready, name) {
		return fmt.Errorf("%s has the only API server that is ready", name)
	}
	return nil
}

// unready probes all at once, so that no answer is old when the last comes.
func (g gate) unready(ctx context.Context, controlPlanes []protocol.Peer) []string {
	names := make([]string, len(controlPlanes))
	var probes sync.WaitGroup
	for i, cp := range controlPlanes {
		probes.Go(func() {
			if g.probe(ctx, cp.API().String()) != balancer.Ready {
				names[i] = cp.Name
			}
		})
	}
	probes.Wait()
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}
