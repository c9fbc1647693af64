package agent

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/daemons"
	"github.com/kiln/kiln/bootstrap/node/etcdadmin"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// catchUp is how long a new member is left alone before its start is tried again.
const catchUp = 30 * time.Second

// runEtcd waits for ever on a cluster whose etcd kubeadm runs.
func (a *agent) runEtcd(ctx context.Context) {
	if _, err := a.orders.await(ctx, func(o protocol.DesiredState) bool { return len(o.Etcd) > 0 }); err != nil {
		return
	}
	// Once a boot: members that all followed a change at once would lose their quorum.
	if a.until(ctx, "starting etcd", a.startEtcd) != nil {
		return
	}
	a.keep(ctx, "checking etcd", probeInterval, func(ctx context.Context) error {
		err := daemons.EtcdHealthy(ctx)
		a.report.update(func(r *protocol.Report) { r.EtcdReady = err == nil })
		return err
	})
}

func (a *agent) startEtcd(ctx context.Context) error {
	if err := a.certifyEtcd(ctx); err != nil {
		return err
	}
	// Remembered orders, which have no step, will do only for a member that has its data.
	o, err := a.orders.await(ctx, func(o protocol.DesiredState) bool {
		return len(o.Etcd) > 0 && (o.Step != "" || daemons.EtcdHasData(o))
	})
	switch {
	case err != nil:
		return err
	case o.JoinEtcd:
		if err := checkEtcd(a.image, o); err != nil && !daemons.EtcdHasData(o) {
			return err
		}
		return joinEtcd(ctx, o)
	case o.Restore != nil && !daemons.EtcdHasData(o):
		if err := a.restoreEtcd(ctx, o, o.Etcd); err != nil {
			return err
		}
	}
	return daemons.Etcd(o).Ensure(ctx)
}

// joinEtcd starts a member that was not among the first, and returns once it has its vote.
func joinEtcd(ctx context.Context, o protocol.DesiredState) error {
	self := etcdadmin.Member{Name: o.Machine.Name, PeerURL: peerURL(o.Machine.IP)}
	others := etcdadmin.Client{
		Endpoints: kubeadm.EtcdURLs(without(o.Etcd, self.Name)),
		CA:        daemons.EtcdCA, Certificate: daemons.EtcdCert, Key: daemons.EtcdKey,
	}
	// The etcd of an earlier try must not come up while it is judged to have no data.
	if !daemons.EtcdHasData(o) {
		if err := host.Systemctl(ctx, "stop", "etcd.service"); err != nil {
			return err
		}
	}
	if !daemons.EtcdHasData(o) {
		initial, err := others.Admit(ctx, self, func(url string) bool {
			return !slices.ContainsFunc(o.Etcd, func(p protocol.Peer) bool { return peerURL(p.Address) == url }) && !answers(url)
		})
		if err != nil {
			return err
		}
		args := map[string]string{"initial-cluster": initial}
		maps.Copy(args, o.Cluster.Etcd.Args)
		o.Cluster.Etcd.Args = args
	}
	if err := daemons.Etcd(o).Ensure(ctx); err != nil || len(others.Endpoints) == 0 {
		return err
	}
	for began := time.Now(); ; {
		if err := others.Promote(ctx, self.PeerURL); err == nil || time.Since(began) > catchUp || !sleep(ctx, time.Second) {
			return err
		}
	}
}

func (a *agent) certifyEtcd(ctx context.Context) error {
	if host.Exists(daemons.EtcdCert) {
		return nil
	}
	csr, keyPEM, err := newRequest()
	if err != nil {
		return err
	}
	files, err := a.secrets(ctx, protocol.SecretsRequest{EtcdCSR: csr})
	if err != nil {
		return err
	}
	first := map[string]string{daemons.EtcdKey: keyPEM, daemons.EtcdCA: files["etcd/ca.crt"]}
	// An older rendezvous sends no key, and a certificate that needs no renewal.
	if caKey := files["etcd/ca.key"]; caKey != "" {
		first[etcdMemberFile.CA+".key"] = caKey
	}
	if err := writeFiles(first); err != nil {
		return err
	}
	// Last, since it stands for all.
	return writeFiles(map[string]string{daemons.EtcdCert: files["etcd/member.crt"]})
}
