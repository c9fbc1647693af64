package agent

import (
	"context"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/node/renewal"
	"github.com/kiln/kiln/bootstrap/node/revocation"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
)

var apiServerFile = renewal.File{Path: kubeadm.PKIDir + "/apiserver.crt", CA: kubeadm.PKIDir + "/ca"}

// revocations has a control plane's API server refuse what is revoked, from its start.
func (s *shared) revocations() control.List {
	var inCluster control.Value[protocol.Revocations]
	enforcer := revocation.Enforcer{
		Status: s.status, Desired: s.desired, Shared: &inCluster, Serving: &s.serving, Own: &s.revoked,
		Connect: func() (*kube.Client, error) { return connectTo(ownAPI(s.desired.Get()), kubeadm.AdminConf) },
	}
	return control.List{
		control.Step(enforcer.Prepare),
		syncer{status: s.status, task: "answering the API server about revocations", ensure: revocation.Serve},
		enforcer,
		revocation.Sharer{Status: s.status, Own: &s.revoked, Shared: &inCluster, Serving: &s.serving, Connect: connectAdmin},
		syncer{status: s.status, task: "taking a kubelet's address out of the API's certificate", triggers: []control.Trigger{s.desired}, ensure: s.settings.disownBalancers},
	}
}

// shareAuthorization runs whenever the list changes, which also says whether all control planes are new.
func (s *shared) shareAuthorization(admin *kube.Client) syncer {
	return syncer{status: s.status, task: "updating kubeadm's configuration", triggers: []control.Trigger{&s.revoked}, ensure: func(ctx context.Context) error {
		o, list := s.desired.Get(), s.revoked.Get()
		if o.Revocations = &list; list.Revision == 0 {
			return nil
		}
		if err := kubeadm.ShareAuthorization(ctx, admin, o); !kube.IsConflict(err) {
			return err
		}
		return nil
	}}
}

func (s *shared) approve(ctx context.Context, admin *kube.Client, requests []join.Request) error {
	return join.Approver{Client: admin, DesiredState: s.desired.Get(), Revocations: s.revoked.Get(), Authority: func() (*pki.Authority, error) {
		key, errKey := os.ReadFile(kubeadm.PKIDir + "/ca.key")
		ca, err := pki.ParseAuthority(pki.Pair{Certificate: s.memory.Get().ClusterCA, Key: string(key)})
		return ca, errors.Join(errKey, err)
	}}.Approve(ctx, requests)
}

// disownBalancers mends a certificate from an older image, which has the address of every balancer.
func (h hostSettings) disownBalancers(context.Context) error {
	h.changing.Lock()
	defer h.changing.Unlock()
	o := h.desired.Get()
	hosts := kubeadm.APIServerHosts(o)
	c, err := apiServerFile.Read()
	if c == nil || !slices.ContainsFunc(o.Balancers, func(b protocol.Peer) bool {
		return !slices.Contains(hosts, b.Address.String()) && slices.ContainsFunc(c.IPAddresses, net.IP(b.Address.AsSlice()).Equal)
	}) {
		return err
	}
	text, err := apiServerFile.ForHosts(hosts, time.Now(), o.Cluster.Life())
	if err == nil {
		_, err = host.WriteFile(apiServerFile.Path, text, 0o600)
	}
	return err
}

// serialOf is zero for no certificate.
func serialOf(c *x509.Certificate, err error) uint64 {
	if c == nil || err != nil {
		return 0
	}
	return protocol.SerialOf(c.Subject.Organization)
}
