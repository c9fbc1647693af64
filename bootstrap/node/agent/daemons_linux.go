package agent

import (
	"context"
	"net/netip"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/daemons"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// syncer puts something on the host whenever its triggers change, for work that has no decisions of its own.
type syncer struct {
	status   *control.Status
	task     string
	triggers []control.Trigger

	ensure func(context.Context) error
}

func (s syncer) Run(ctx context.Context) {
	s.status.Keep(ctx, s.task, control.Resync, s.ensure, s.triggers...)
}

func ensureHAProxy(ctx context.Context, o protocol.DesiredState, ca string) error {
	const caFile = "/run/kiln/cluster-ca.crt"
	if _, err := host.WriteFile(caFile, []byte(ca), 0o644); err != nil {
		return err
	}
	return daemons.HAProxy(o, caFile).Ensure(ctx)
}

func ensureKeepalived(ctx context.Context, o protocol.DesiredState, serving bool) error {
	vip, err := netip.ParseAddr(o.Cluster.Endpoint.Address)
	if err != nil {
		return err
	}
	link, err := host.Interface(o.Machine.IP)
	if err != nil {
		return err
	}
	if err := daemons.TellKeepalived(serving); err != nil {
		return err
	}
	return daemons.Keepalived(o, vip, link.Name).Ensure(ctx)
}

// nfsExporter follows only what concerns the exports, since reloading them stalls the clients for a moment.
type nfsExporter struct {
	status  *control.Status
	desired desiredInput

	ensure func(context.Context, protocol.DesiredState) error
}

func (n nfsExporter) Run(ctx context.Context) {
	var concern control.Value[protocol.DesiredState]
	narrow := func(context.Context) error {
		var o protocol.DesiredState
		all := n.desired.Get()
		o.Cluster.NFS, o.NFSClients = all.Cluster.NFS, all.NFSClients
		concern.Set(o)
		return nil
	}
	_ = narrow(ctx)
	go n.status.Keep(ctx, "reading the NFS volumes", control.Resync, narrow, n.desired)
	n.status.Keep(ctx, "exporting NFS volumes", 10*control.Resync, func(ctx context.Context) error { return n.ensure(ctx, concern.Get()) }, &concern)
}

// daemonReadiness is for a machine that is no Node: it is ready when its daemons are.
type daemonReadiness struct {
	status  *control.Status
	desired desiredInput

	haproxyHealthy func(context.Context) error
}

func (d daemonReadiness) Run(ctx context.Context) {
	d.status.Enter(protocol.PhaseStarting, "")
	d.status.Keep(ctx, "checking the machine", control.Resync, func(ctx context.Context) error {
		m := d.desired.Get().Machine
		if m.Plays(manifests.Etcd) && !d.status.Report.Get().EtcdReady {
			d.status.NotReady("waiting for etcd's quorum")
			return nil
		}
		if m.Plays(manifests.LB) {
			if err := d.haproxyHealthy(ctx); err != nil {
				d.status.NotReady("waiting for HAProxy")
				return err
			}
		}
		d.status.Enter(protocol.PhaseReady, "")
		return nil
	}, &d.status.Report)
}
