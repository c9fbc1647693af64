package nodes

import (
	"context"
	"net/netip"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/podnet"
	"github.com/kiln/kiln/manifests"
)

// peer is the little of a Node that the pod network needs. Nothing else of a heartbeat is decoded.
type peer struct {
	Metadata struct {
		Name, ResourceVersion, CreationTimestamp string
		Annotations                              struct {
			Claim string `json:"kiln/wireguard-key"`
		}
	}
	Spec   struct{ PodCIDRs []string }
	Status struct {
		Addresses  []kube.NodeAddress
		Conditions kube.Conditions
	}
}

func (p peer) Meta() kube.ObjectMeta {
	return kube.ObjectMeta{Name: p.Metadata.Name, ResourceVersion: p.Metadata.ResourceVersion}
}

// member leaves the zero value for what the Node does not have yet.
func (p peer) member() (m podnet.Member) {
	m.Created, m.Claim = p.Metadata.CreationTimestamp, p.Metadata.Annotations.Claim
	m.Address = kube.PeerAddress(p.Status.Addresses, p.Status.Conditions)
	if len(p.Spec.PodCIDRs) > 0 {
		m.Subnet, _ = netip.ParsePrefix(p.Spec.PodCIDRs[0])
	}
	if len(p.Spec.PodCIDRs) > 1 {
		m.Subnet6, _ = netip.ParsePrefix(p.Spec.PodCIDRs[1])
	}
	return m
}

// peerWatcher routes to each other Node's pods as that Node changes.
type peerWatcher struct {
	status *control.Status
	name   string
	// share is this node's own of the pod range.
	share *control.Value[podnet.Member]
	// repairs counts the times that the whole network was due to be compared. The first is after the first list.
	repairs *control.Value[int]

	network Network
}

func (w peerWatcher) watch(ctx context.Context, c *kube.Client) {
	const task = "watching Nodes"
	kube.Follow(ctx, c, path, kube.Events[peer]{
		Listed: func(all []peer) {
			peers := make(map[string]podnet.Member, len(all))
			for _, p := range all {
				peers[p.Metadata.Name] = p.member()
			}
			own := peers[w.name]
			delete(peers, w.name)
			w.network.SetPeers(peers)
			w.share.Set(own)
			w.repair()
			w.status.Outcome(task, nil)
		},
		Changed: func(p peer, deleted bool) {
			var m podnet.Member
			if !deleted {
				m = p.member()
			}
			if p.Metadata.Name == w.name {
				w.share.Set(m)
			} else if !w.network.SetPeer(p.Metadata.Name, m) {
				w.repair()
			}
		},
		Failed: func(err error) { w.status.Outcome(task, err) },
	})
}

func (w peerWatcher) repair() { w.repairs.Update(func(n *int) { *n++ }) }

// podNetwork sets up this node's side of the pod network, and mends what others have undone.
type podNetwork struct {
	status   *control.Status
	name     string
	settings control.Input[manifests.Network]
	address  control.Input[netip.Addr]
	share    control.Input[podnet.Member]
	repairs  control.Input[int]
	// waiting is what it lacks.
	waiting *control.Value[string]

	network Network
	kubelet func() (*kube.Client, error)
}

func (p podNetwork) Run(ctx context.Context) {
	// Before the first list, it would take the routes from pods that outlived the agent.
	if _, err := p.repairs.Await(ctx, func(n int) bool { return n > 0 }); err != nil {
		return
	}
	p.status.Keep(ctx, "keeping the pod network", control.Resync, func(ctx context.Context) error {
		self := p.share.Get()
		if !self.Subnet.IsValid() {
			p.waiting.Set("waiting for a share of the pod range")
			return p.network.Withdraw()
		}
		if self.Address = p.address.Get(); !self.Address.IsValid() {
			p.waiting.Set("waiting for an address")
			return nil
		}
		settings := p.settings.Get()
		err := p.network.Apply(ctx, settings, self)
		if err == nil && settings.Encrypted() {
			err = p.publishKey(ctx, self.Claim)
		}
		if err == nil {
			p.waiting.Set("")
		} else if settings.Encrypted() {
			p.waiting.Set("it cannot encrypt, so its pods are cut off from other nodes")
		}
		return err
	}, p.share, p.address, p.repairs, p.settings)
}

// publishKey writes as the kubelet, which may annotate no Node but its own.
func (p podNetwork) publishKey(ctx context.Context, published string) error {
	claim, err := p.network.Claim(p.name)
	if err != nil || claim == published {
		return err
	}
	kubelet, err := p.kubelet()
	if err != nil {
		return err
	}
	defer kubelet.Close()
	return kube.Patch(ctx, kubelet, path+"/"+p.name, kube.Node{ObjectMeta: kube.ObjectMeta{Annotations: map[string]string{podnet.KeyAnnotation: claim}}})
}
