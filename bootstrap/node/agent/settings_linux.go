package agent

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/cluster/coredns"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// ipFrom waits for the ticket, unless the node has had orders before.
func (a *agent) ipFrom(ctx context.Context) (manifests.IPFrom, error) {
	if m := a.orders.get().Machine; m.Name != "" {
		return m.IPFrom, nil
	}
	ticket, err := a.awaitTicket(ctx)
	return ticket.IPFrom, err
}

// prepareNetwork does what the image cannot, since it depends on the cluster.
func prepareNetwork(ctx context.Context, o protocol.DesiredState) error {
	if err := setServers(ctx, o.Machine.Network); err != nil || !o.Machine.InKubernetes() {
		return err
	}
	if o.Cluster.Network.DualStack() {
		// This sets it on every link, and on those yet to be made.
		if err := os.WriteFile("/proc/sys/net/ipv6/conf/all/forwarding", []byte("1"), 0); err != nil {
			return fmt.Errorf("forwarding IPv6: %w", err)
		}
	}
	// The kernel does not load it by itself, and kube-proxy's image has no modprobe.
	if o.Cluster.KubeProxy.Mode == "ipvs" && !host.Exists("/proc/net/ip_vs") {
		return host.Run(ctx, "modprobe", "ip_vs")
	}
	return nil
}

// furnish places all that a control plane needs before kubeadm runs.
func (a *agent) furnish(ctx context.Context, secrets map[string]string, o protocol.DesiredState) error {
	files, err := kubeadm.APIServerFiles(o, secrets[protocol.EncryptionKeyFile])
	if err != nil {
		return err
	}
	if err := errors.Join(files.Write(), writePKI(secrets, o)); err != nil {
		return err
	}
	return kubeadm.Certify(ctx, o, a.image)
}

// followSecrets gives a running API server its renewed certificates and files.
func (a *agent) followSecrets(context.Context) error {
	a.changing.Lock()
	defer a.changing.Unlock()
	files, err := kubeadm.SecretFiles(a.orders.get())
	if err != nil {
		return err
	}
	return files.Write()
}

// adjustDNS is for a new cluster.
func adjustDNS(ctx context.Context, admin *kube.Client, o protocol.DesiredState) error {
	resolvConf, err := os.ReadFile(host.ResolvConf)
	if err != nil {
		return err
	}
	return coredns.Adjust(ctx, admin, o.Cluster.DNS, resolvConf)
}
