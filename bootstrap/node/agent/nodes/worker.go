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
	Claim(node string) (string, error)
	Filter(context.Context, manifests.Network) error
	Apply(context.Context, manifests.Network, podnet.Member) error
	Withdraw() error
}

// Worker is what runs on every Node.
type Worker struct {
	// Hold must be done before the kubelet starts a pod, which after a reboot can be before the tunnel is there.
	Hold        control.Step
	Controllers control.List
	own         control.Input[ownNode]
	watchers    []func(context.Context, *kube.Client)
}

// ForWorker watches the other Nodes only for the built-in pod network.
func ForWorker(status *control.Status, desired control.Input[protocol.DesiredState], address control.Input[netip.Addr], network Network, kubelet func() (*kube.Client, error)) Worker {
	o := desired.Get()
	var own control.Value[ownNode]
	var waiting control.Value[string]
	w := Worker{own: &own, Hold: func(context.Context) {}, Controllers: control.List{readiness{status: status, own: &own, networkWaits: &waiting}}}
	w.watchers = append(w.watchers, ownWatcher{status: status, name: o.Machine.Name, own: &own}.watch)
	if o.Cluster.Network.Plugin == manifests.PluginBuiltin {
		var repairs control.Value[int]
		var share control.Value[podnet.Member]
		var settings control.Value[manifests.Network]
		settings.Set(o.Cluster.Network)
		waiting.Set("waiting for the pod network")
		if o.Cluster.Network.Encrypted() {
			w.Hold = status.Step("closing the pod network to plain text", func(ctx context.Context) error { return network.Filter(ctx, o.Cluster.Network) })
		}
		w.watchers = append(w.watchers, peerWatcher{status: status, name: o.Machine.Name, share: &share, repairs: &repairs, network: network}.watch)
		w.Controllers = append(w.Controllers, settingsPicker{desired, &settings}, podNetwork{
			status: status, name: o.Machine.Name, settings: &settings, address: address, share: &share, repairs: &repairs, waiting: &waiting,
			network: network, kubelet: kubelet,
		})
	}
	return w
}

// settingsPicker spares the pod network the desired state's other changes.
type settingsPicker struct {
	desired  control.Input[protocol.DesiredState]
	settings *control.Value[manifests.Network]
}

func (p settingsPicker) Run(ctx context.Context) {
	_, _ = p.desired.Await(ctx, func(o protocol.DesiredState) bool {
		p.settings.Set(o.Cluster.Network)
		return false
	})
}

// Watch feeds the controllers until the context ends. It may then be called again, with another client.
func (w Worker) Watch(ctx context.Context, c *kube.Client) {
	var wg sync.WaitGroup
	for _, watch := range w.watchers {
		wg.Go(func() { watch(ctx, c) })
	}
	wg.Wait()
}
