package agent

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/daemons"
	"github.com/kiln/kiln/bootstrap/node/etcdadmin"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
)

// catchUp is how long a new member is left alone before its start is tried again.
const catchUp = 30 * time.Second

var errAnotherEtcd = errors.New(kubeadm.EtcdDataDir + " holds the data of another etcd; give the machine an empty volume, or delete the folder member in it")

// etcdKeeper runs the machine's member of an etcd that kubeadm does not run. On any other cluster it waits for ever.
type etcdKeeper struct {
	status  *control.Status
	desired desiredInput
	image   osimage.Contents

	certify, healthy      func(context.Context) error
	hasData               func(protocol.DesiredState) bool
	join, restore, ensure func(context.Context, protocol.DesiredState) error
}

func (e etcdKeeper) Run(ctx context.Context) {
	if _, err := e.desired.Await(ctx, func(o protocol.DesiredState) bool { return len(o.Etcd) > 0 }); err != nil {
		return
	}
	// Once a boot: members that all followed a change at once would lose their quorum.
	if e.status.Until(ctx, "starting etcd", e.start) != nil {
		return
	}
	e.status.Keep(ctx, "checking etcd", probeInterval, func(ctx context.Context) error {
		err := e.healthy(ctx)
		e.status.Report.Update(func(r *protocol.Report) { r.EtcdReady = err == nil })
		return err
	})
}

func (e etcdKeeper) start(ctx context.Context) error {
	if err := e.certify(ctx); err != nil {
		return err
	}
	// The remembered state, which has no step, will do only for a member that has its data.
	o, err := e.desired.Await(ctx, func(o protocol.DesiredState) bool {
		return len(o.Etcd) > 0 && (o.Step != "" || e.hasData(o))
	})
	switch {
	case err != nil:
		return err
	case o.JoinEtcd:
		if err := checkEtcd(e.image, o); err != nil && !e.hasData(o) {
			return err
		}
		return e.join(ctx, o)
	case o.Restore != nil && !e.hasData(o):
		if err := e.restore(ctx, o); err != nil {
			return err
		}
	}
	return e.ensure(ctx, o)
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
		if err := others.Promote(ctx, self.PeerURL); err == nil || time.Since(began) > catchUp || !control.Sleep(ctx, time.Second) {
			return err
		}
	}
}

func certifyEtcd(ctx context.Context, l *link, o protocol.DesiredState) error {
	if host.Exists(daemons.EtcdCert) {
		return nil
	}
	// No member has run here yet. What a disk has brought would take the place of the snapshot, or of a new cluster.
	if (o.Restore != nil || len(o.ControlPlanes) == 0) && daemons.EtcdHasData(o) {
		return errAnotherEtcd
	}
	csr, keyPEM, err := newRequest()
	if err != nil {
		return err
	}
	files, err := l.secrets(ctx, protocol.SecretsRequest{EtcdCSR: csr})
	if err != nil {
		return err
	}
	first := map[string]string{daemons.EtcdKey: keyPEM, daemons.EtcdCA: files["etcd/ca.crt"], etcdMemberFile.CA + ".key": files["etcd/ca.key"]}
	if err := writeFiles(first); err != nil {
		return err
	}
	// Last, since it stands for all.
	return writeFiles(map[string]string{daemons.EtcdCert: files["etcd/member.crt"]})
}

// etcdFromControlPlane is a control plane's way to the members, but for the named one. Its own comes first.
func etcdFromControlPlane(o protocol.DesiredState, except string) etcdadmin.Client {
	members := o.Etcd
	if len(members) == 0 {
		members = append([]protocol.Peer{{Name: o.Machine.Name, Address: o.Machine.IP}}, without(o.ControlPlanes, o.Machine.Name)...)
	}
	return etcdadmin.Client{
		Endpoints: kubeadm.EtcdURLs(without(members, except)),
		CA:        kubeadm.EtcdCA + ".crt", Certificate: kubeadm.EtcdClient + ".crt", Key: kubeadm.EtcdClient + ".key",
	}
}
