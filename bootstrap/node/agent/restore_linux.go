package agent

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/cluster/drain"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
	"github.com/kiln/kiln/bootstrap/node/cluster/webhooks"
	"github.com/kiln/kiln/bootstrap/node/etcdadmin"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// restoredPhases would put kubeadm's own add-ons over the cluster's.
var restoredPhases = []string{"addon", "kubelet-finalize", "show-join-command"}

// restoreEtcd gives this machine the data of its member in a new etcd of the
// peers. etcdutl checks the snapshot's own checksum.
func restoreEtcd(ctx context.Context, l *link, o protocol.DesiredState, peers []protocol.Peer) error {
	var members []etcdadmin.Member
	for _, p := range peers {
		members = append(members, etcdadmin.Member{Name: p.Name, PeerURL: peerURL(p.Address)})
	}
	return withSnapshotFolder(func() error {
		if err := fetchSnapshot(ctx, l, *o.Restore); err != nil {
			return err
		}
		self := etcdadmin.Member{Name: o.Machine.Name, PeerURL: peerURL(o.Machine.IP)}
		return etcdadmin.Restore(ctx, snapshotPath, kubeadm.EtcdDataDir, o.Restore.Token, self, members)
	})
}

func fetchSnapshot(ctx context.Context, l *link, r protocol.Restore) error {
	file, err := os.Create(snapshotPath)
	if err != nil {
		return err
	}
	for offset := int64(0); err == nil && offset < r.Size; offset += protocol.PieceSize {
		var p protocol.Piece
		if err = l.call(ctx, "fetching the snapshot", func(c rendezvous) (err error) {
			p, err = c.SnapshotGet(ctx, protocol.Piece{ID: r.ID, Offset: offset})
			return err
		}); err == nil {
			_, err = file.Write(p.Data)
		}
	}
	return errors.Join(err, file.Close())
}

// restoreBeforeInit makes kubeadm init bring the old cluster up, in place of a new one.
func (k kubeadmInstaller) restoreBeforeInit(ctx context.Context, o protocol.DesiredState, job *kubeadm.Job) error {
	if o.Restore == nil {
		return nil
	}
	job.Skip = restoredPhases
	go passWebhooks(ctx)
	// Members on machines of their own have restored themselves.
	if len(o.Etcd) > 0 {
		return nil
	}
	k.status.Enter(protocol.PhaseInit, "restoring etcd")
	return restoreEtcd(ctx, k.link, o, []protocol.Peer{{Name: o.Machine.Name, Address: o.Machine.IP}})
}

// passWebhooks runs beside a restore's kubeadm init, whose first write follows the API server's start at once.
func passWebhooks(ctx context.Context) {
	_, _ = backoff.Retry(ctx, func() (struct{}, error) {
		admin, err := connectAdmin()
		if err == nil {
			defer admin.Close()
			err = webhooks.Exempt(ctx, admin, time.Now().Add(webhooks.Life))
		}
		return struct{}{}, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(control.FirstPause)), backoff.WithMaxElapsedTime(0))
}

// finishRestore deletes init's token, and the lost machines' Nodes: kubeadm lets
// no machine join under the name of one that was Ready. It also uploads the
// configuration again, in which init has marked the add-ons that it skipped as disabled.
func (k kubeadmInstaller) finishRestore(ctx context.Context, admin *kube.Client, o protocol.DesiredState, token string) error {
	errs := []error{join.DeleteToken(ctx, admin, token), kubeadm.Renderer{DesiredState: o, Image: k.image}.Upload(ctx)}
	for _, name := range o.Restore.Lost {
		if name != o.Machine.Name {
			errs = append(errs, drain.Delete(ctx, admin, name))
		}
	}
	return errors.Join(errs...)
}
