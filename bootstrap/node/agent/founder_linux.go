package agent

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/node/podnet"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// finalizeKubelet does ahead of kubeadm init what its phase kubelet-finalize
// would do near the end, where Ready would wait for the kubelet to restart.
func (k kubeadmInstaller) finalizeKubelet(o protocol.DesiredState) error {
	if err := signForKubelet(k.memory.Get()); err != nil {
		return err
	}
	text, err := kube.Access{
		Cluster: o.ClusterName, User: pki.Kubelet(o.Machine.Name, 0).Name, CA: k.memory.Get().ClusterCA, PairFile: kubeletCertificate,
		Server: "https://" + ownAPI(o),
	}.Kubeconfig()
	if err != nil {
		return err
	}
	return kubeadm.Files{kubeadm.KubeletConf: text}.Write()
}

// enterInitPhase restarts the kubelet as soon as the API server is healthy, beside
// kubeadm's own work. The kubelet offered its static pods before their priority class
// existed and may not again for over a minute, and kubeadm join finds etcd by them.
func (k kubeadmInstaller) enterInitPhase(ctx context.Context, phase string) {
	k.status.Enter(protocol.PhaseInit, phase)
	if phase != "upload-config" {
		return
	}
	if err := host.Run(ctx, "systemctl", "--no-block", "try-restart", kubeletUnit); err != nil {
		slog.Warn("restarting the kubelet: " + err.Error())
	}
}

// headStart gives a new cluster's first node the two things for which it would
// wait on the controller manager, the last of the control plane to start:
// kiln-boot's cluster certificate, and a share of the pod range.
func (k kubeadmInstaller) headStart(ctx context.Context, admin *kube.Client, o protocol.DesiredState, ca pki.Pair) error {
	if err := join.Install(ctx, admin, nil); err != nil {
		return err
	}
	reader, err := issue(ca, join.Reader(o.Machine.Name, o.Cluster.Life(), protocol.SerialGroups(o.Serial)...))
	if err == nil {
		err = k.memory.remember(func(f *facts) { f.Reader = reader })
	}
	// Only on an etcd of its own is a candidate sure that no other Node has the first share.
	if err != nil || len(o.Etcd) > 0 || o.Cluster.Network.Plugin != manifests.PluginBuiltin {
		return err
	}
	path := "/api/v1/nodes/" + o.Machine.Name
	self, err := kube.Get[kube.Node](ctx, admin, path)
	if err != nil || len(self.Spec.PodCIDRs) > 0 {
		return err
	}
	// Should the controller manager come between, it picks the same.
	shares := podnet.FirstShares(o.Cluster.Network)
	type spec struct {
		PodCIDR  netip.Prefix   `json:"podCIDR"`
		PodCIDRs []netip.Prefix `json:"podCIDRs"`
	}
	if err := kube.Patch(ctx, admin, path, map[string]spec{"spec": {shares[0], shares}}); err != nil {
		return fmt.Errorf("giving the Node its share of the pod range: %w", err)
	}
	return nil
}
