// Package nodes has the agent's controllers that follow the cluster's Nodes. For
// each of them, a change of one Node costs the same however many there are.
package nodes

import (
	"context"
	"net/netip"
	"sync"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/podnet"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

const path = "/api/v1/nodes"

// Network is a podnet.Network.
type Network interface {
	SetPeers(map[string]podnet.Member)
	SetPeer(name string, m podnet.Member) (done bool)
	Apply(context.Context, manifests.Network, podnet.Member) error
	Withdraw() error
}

// Worker is what runs on every Node.
type Worker struct {
	Controllers control.List
	watchers    []func(context.Context, *kube.Client)
}

// ForWorker watches the other Nodes only for the built-in pod network.
func ForWorker(status *control.Status, o protocol.DesiredState, address control.Input[netip.Addr], network Network) Worker {
	var own control.Value[ownNode]
	var waiting control.Value[string]
	w := Worker{Controllers: control.List{readiness{status: status, own: &own, networkWaits: &waiting}}}
	w.watchers = append(w.watchers, ownWatcher{status: status, name: o.Machine.Name, own: &own}.watch)
	if o.Cluster.Network.Plugin == manifests.PluginBuiltin {
		var repairs control.Value[int]
		var share control.Value[podnet.Member]
		waiting.Set("waiting for the pod network")
		w.watchers = append(w.watchers, peerWatcher{status: status, name: o.Machine.Name, share: &share, repairs: &repairs, network: network}.watch)
		w.Controllers = append(w.Controllers, podNetwork{
			status: status, settings: o.Cluster.Network, address: address, share: &share, repairs: &repairs, waiting: &waiting, network: network,
		})
	}
	return w
}

// Watch feeds the controllers until the context ends. It may then be called again, with another client.
func (w Worker) Watch(ctx context.Context, c *kube.Client) {
	var wg sync.WaitGroup
	for _, watch := range w.watchers {
		wg.Go(func() { watch(ctx, c) })
	}
	wg.Wait()
}
