package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/cluster/drain"
	"github.com/kiln/kiln/bootstrap/node/etcdadmin"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// removeNodes does the steps that this control plane is ordered to.
func (a *agent) removeNodes(ctx context.Context, admin *kube.Client) {
	a.keep(ctx, "removing nodes", probeInterval, func(ctx context.Context) error {
		for _, r := range a.orders.get().Removals {
			// A stale step could delete the replacement that has taken the name.
			c, now, err := a.freshOrders(ctx)
			if err != nil {
				return err
			}
			if !slices.Contains(now.Removals, r) {
				continue
			}
			waiting, err := a.doRemoval(ctx, admin, r)
			if err != nil {
				waiting = err.Error()
			}
			if err := c.Removed(ctx, protocol.RemovalReport{ID: r.ID, Name: r.Name, Waiting: waiting}); err != nil {
				return err
			}
		}
		return nil
	}, &a.orders)
}

// freshOrders asks anew, for work that must not be done on orders that lag.
func (a *agent) freshOrders(ctx context.Context) (*client.Client, protocol.DesiredState, error) {
	c, err := a.client()
	if err != nil {
		return nil, protocol.DesiredState{}, err
	}
	o, err := c.Poll(ctx, "")
	return c, o, err
}

func (a *agent) doRemoval(ctx context.Context, admin *kube.Client, r protocol.Removal) (waiting string, err error) {
	switch r.Step {
	case protocol.RemovalDrain:
		return drain.Evict(ctx, admin, r, time.Now())
	case protocol.RemovalUncordon:
		return "", drain.Cordon(ctx, admin, r.Name, false)
	case protocol.RemovalEtcd:
		return "", a.etcd(r.Name).Remove(ctx, peerURL(r.Address))
	case protocol.RemovalForget:
		if dead, err := drain.Dead(ctx, admin, r.Name); !dead || err != nil {
			return "its kubelet still reports", err
		}
		return "", drain.Delete(ctx, admin, r.Name)
	case protocol.RemovalDelete:
		return "", drain.Delete(ctx, admin, r.Name)
	}
	return "", fmt.Errorf("this image's Kiln does not know the step %q", r.Step)
}

// etcd is a control plane's way to the members, but for the named one. Its own comes first.
func (a *agent) etcd(except string) etcdadmin.Client {
	o := a.orders.get()
	members := o.Etcd
	if len(members) == 0 {
		members = append([]protocol.Peer{{Name: o.Machine.Name, Address: o.Machine.IP}}, without(o.ControlPlanes, o.Machine.Name)...)
	}
	return etcdadmin.Client{
		Endpoints: kubeadm.EtcdURLs(without(members, except)),
		CA:        kubeadm.EtcdCA + ".crt", Certificate: kubeadm.EtcdClient + ".crt", Key: kubeadm.EtcdClient + ".key",
	}
}

func without(peers []protocol.Peer, name string) []protocol.Peer {
	return slices.DeleteFunc(slices.Clone(peers), func(p protocol.Peer) bool { return p.Name == name })
}
