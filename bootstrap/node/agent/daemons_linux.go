package agent

import (
	"context"
	"net/netip"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/containerd"
	"github.com/kiln/kiln/bootstrap/node/daemons"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// startDaemons starts what the cluster's forming waits for.
func (a *agent) startDaemons(ctx context.Context, m manifests.Machine) {
	if m.Plays(manifests.Etcd) {
		go a.runEtcd(ctx)
	}
	if m.Plays(manifests.NFS) {
		go a.runNFS(ctx)
	}
	if m.Plays(manifests.LB) {
		go a.keep(ctx, "running HAProxy", resync, a.ensureHAProxy, &a.orders)
	}
}

func (a *agent) ensureHAProxy(ctx context.Context) error {
	const caFile = "/run/kiln/cluster-ca.crt"
	if _, err := host.WriteFile(caFile, []byte(a.memory.get().ClusterCA), 0o644); err != nil {
		return err
	}
	return daemons.HAProxy(a.orders.get(), caFile).Ensure(ctx)
}

func (a *agent) ensureKeepalived(ctx context.Context) error {
	o := a.orders.get()
	vip, err := netip.ParseAddr(o.Cluster.Endpoint.Address)
	if err != nil {
		return err
	}
	link, err := host.Interface(o.Machine.IP)
	if err != nil {
		return err
	}
	if err := daemons.TellKeepalived(a.serving.get()); err != nil {
		return err
	}
	return daemons.Keepalived(o, vip, link.Name).Ensure(ctx)
}

// runOutsideKubernetes is the life of a machine that is no Node: it is ready when its daemons are.
func (a *agent) runOutsideKubernetes(ctx context.Context) error {
	if err := a.until(ctx, "stopping containerd", containerd.Stop); err != nil {
		return err
	}
	a.enter(protocol.PhaseStarting, "")
	a.keep(ctx, "checking the machine", resync, func(ctx context.Context) error {
		m := a.orders.get().Machine
		if m.Plays(manifests.Etcd) && !a.report.get().EtcdReady {
			a.notReady("waiting for etcd's quorum")
			return nil
		}
		if m.Plays(manifests.LB) {
			if err := daemons.HAProxyHealthy(ctx); err != nil {
				a.notReady("waiting for HAProxy")
				return err
			}
		}
		a.enter(protocol.PhaseReady, "")
		return nil
	}, &a.report)
	return context.Cause(ctx)
}
