package agent

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/daemons"
	"github.com/kiln/kiln/bootstrap/node/etcdadmin"
	"github.com/kiln/kiln/bootstrap/node/etcdcare"
	"github.com/kiln/kiln/bootstrap/node/inquiry"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
)

func (s *shared) answerer() inquiry.Answerer {
	return inquiry.Answerer{
		Desired: &s.store.received, HideUserData: inquiry.HideUserData,
		Kinds: map[protocol.QuestionKind]func(context.Context, protocol.Question) (protocol.Answer, error){
			protocol.QuestionLog: inquiry.MachineLogs().Answer, protocol.QuestionState: inquiry.State,
		},
		Send: func(ctx context.Context, a protocol.Answer) error {
			c, err := s.link.client()
			if err != nil {
				return err
			}
			return c.Answer(ctx, a)
		},
	}
}

// logTail is the default view in the size of a report, for the status page.
func logTail(ctx context.Context) string {
	a, err := inquiry.MachineLogs().Answer(ctx, protocol.Question{Log: protocol.LogQuery{Lines: 100}, MaxBytes: protocol.MaxLog})
	if err != nil {
		return err.Error()
	}
	return cmp.Or(a.Text, "the journal is empty")
}

// ownEtcd finds a control plane's member as soon as kubeadm has made it, since a restored one may need room before the init can end.
func ownEtcd(o protocol.DesiredState) (etcdcare.Etcd, etcdadmin.Voter) {
	own := kubeadm.EtcdURLs([]protocol.Peer{{Address: o.Machine.IP}})
	client, self := etcdFromControlPlane(o, ""), etcdadmin.Voter{ClientURL: own[0], PeerURL: peerURL(o.Machine.IP)}
	switch {
	case inOwnEtcd(o) && host.Exists(daemons.EtcdCert):
		client = etcdFromMember(o)
	case len(o.Etcd) > 0 || !host.Exists(kubeadm.ManifestPath("etcd")):
		return nil, self
	}
	client.Endpoints = own
	return client, self
}

// etcdFromMember is the way to an etcd that kubeadm does not run, from one of its machines.
func etcdFromMember(o protocol.DesiredState) etcdadmin.Client {
	return etcdadmin.Client{Endpoints: kubeadm.EtcdURLs(o.Etcd), CA: daemons.EtcdCA, Certificate: daemons.EtcdCert, Key: daemons.EtcdKey}
}

// rebooter restarts the machine for kiln node reboot. The order names a boot, so it is obeyed once.
type rebooter struct {
	status   *control.Status
	link     *link
	received desiredInput
	gate     gate

	reboot func(context.Context) error
}

func (r rebooter) Run(ctx context.Context) {
	control.Jobs(ctx, r.received, func(o protocol.DesiredState) []control.Job {
		if !r.asked(o) {
			return nil
		}
		return []control.Job{{ID: "reboot", Run: func(ctx context.Context) { _ = r.status.Until(ctx, "rebooting", r.try) }}}
	})
}

func (r rebooter) asked(o protocol.DesiredState) bool {
	return o.Reboot != nil && o.Reboot.BootID == r.status.Report.Get().BootID
}

func (r rebooter) try(ctx context.Context) error {
	if o := r.received.Get(); r.asked(o) && !o.Reboot.Ungated {
		if err := r.gate.restart(ctx, o, outage{apiServer: true, etcd: true}); err != nil {
			return err
		}
	}
	// The gate may have opened long after a cancellation that did not arrive.
	if _, o, err := r.link.fresh(ctx); err != nil || !r.asked(o) {
		return cmp.Or(err, errWithdrawn)
	}
	slog.Info("rebooting, as an operator has asked")
	return r.reboot(ctx)
}
