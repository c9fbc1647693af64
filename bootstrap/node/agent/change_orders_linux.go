package agent

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/containerd"
	"github.com/kiln/kiln/bootstrap/node/daemons"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// takeOrders has a.orders hold the settings that the machine runs, and a.wanted those that it was sent.
func (a *agent) takeOrders(o protocol.DesiredState) error {
	a.taking.Lock()
	defer a.taking.Unlock()
	err := a.publish(o, func(f *facts) {
		// The third is a member whose disk an older Kiln wrote.
		if !f.Settled && o.Parts != nil && len(o.ControlPlanes) > 0 && (!o.Machine.InKubernetes() || inOwnEtcd(o) || f.Stage == stageMember) {
			f.Settled, f.DesiredState = true, lasting(o)
		}
	})
	if err == nil {
		a.wanted.set(o)
	}
	return err
}

// settle records that the machine runs the settings in o.
func (a *agent) settle(o protocol.DesiredState) error {
	a.taking.Lock()
	defer a.taking.Unlock()
	return a.publish(a.wanted.get(), func(f *facts) { f.Settled, f.DesiredState, f.Undo = o.Parts != nil, lasting(o), nil })
}

func (a *agent) publish(o protocol.DesiredState, first func(*facts)) error {
	if err := a.memory.remember(func(f *facts) {
		if first(f); f.Settled {
			o = change.Hold(f.DesiredState, o)
		}
		f.DesiredState = lasting(o)
	}); err != nil {
		return err
	}
	a.orders.set(o)
	a.reportParts()
	return nil
}

func (a *agent) reportParts() {
	if f := a.memory.get(); f.Settled {
		a.report.update(func(r *protocol.Report) { r.Parts = f.DesiredState.Parts })
	}
}

// inOwnEtcd reports whether the machine is a member of an etcd that kubeadm does not run.
func inOwnEtcd(o protocol.DesiredState) bool {
	return slices.ContainsFunc(o.Etcd, func(p protocol.Peer) bool { return p.Name == o.Machine.Name })
}

// settleForKubeadm gives each try at an init or a join the newest settings, and keeps those from then on.
func (a *agent) settleForKubeadm(ctx context.Context, turn protocol.DesiredState) (protocol.DesiredState, error) {
	a.taking.Lock()
	o := a.wanted.get()
	a.taking.Unlock()
	if o.Step != turn.Step || o.Fence != turn.Fence {
		return o, errTurnOver
	}
	if f := a.memory.get(); f.Settled && inOwnEtcd(o) && o.Parts != nil {
		// That etcd runs already, and restarts only in a turn of its own.
		o.Parts = maps.Clone(o.Parts)
		o.Cluster.Etcd, o.Parts[protocol.PartEtcd] = f.DesiredState.Cluster.Etcd, f.DesiredState.Parts[protocol.PartEtcd]
	}
	if err := a.settle(o); err != nil {
		return o, err
	}
	if sameSettings(o, turn) {
		return o, nil
	}
	return o, a.ensureSettings(ctx)
}

func sameSettings(a, b protocol.DesiredState) bool {
	return reflect.DeepEqual(a.Cluster, b.Cluster) && reflect.DeepEqual(a.Secrets, b.Secrets) && reflect.DeepEqual(a.Machine.Settings, b.Machine.Settings)
}

// followSettings takes over what needs no turn: registries and their passwords, and anything before the machine has settled.
func (a *agent) followSettings(ctx context.Context, booted protocol.DesiredState) {
	for last := booted; ; {
		var err error
		if last, err = a.orders.await(ctx, func(o protocol.DesiredState) bool { return !sameSettings(o, last) }); err != nil {
			return
		}
		_ = a.until(ctx, "taking up settings", a.ensureSettings)
	}
}

func (a *agent) ensureSettings(ctx context.Context) error {
	a.changing.Lock()
	defer a.changing.Unlock()
	o := a.orders.get()
	if err := prepareNetwork(ctx, o); err != nil {
		return err
	}
	// No quorum is at stake yet, and a mended flag may be what the cluster waits for.
	if len(o.ControlPlanes) == 0 && o.Restore == nil && inOwnEtcd(o) && host.Exists(daemons.EtcdCert) && (!o.JoinEtcd || daemons.EtcdHasData(o)) {
		if err := daemons.Etcd(o).Ensure(ctx); err != nil {
			return err
		}
	}
	if !o.Machine.InKubernetes() {
		return nil
	}
	if a.memory.get().Stage == stageMember {
		if err := kubeadm.KeepTaints(o.Machine); err != nil {
			return err
		}
	}
	return containerd.Start(ctx, a.image, o)
}
