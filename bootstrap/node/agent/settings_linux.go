package agent

import (
	"context"
	"fmt"
	"os"
	"sync"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/containerd"
	"github.com/kiln/kiln/bootstrap/node/daemons"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
)

// settingsFollower takes over what needs no ApplyStep: registries and their passwords, and anything before the machine has settled.
type settingsFollower struct {
	status  *control.Status
	desired desiredInput
	// booted is the state that the machine was prepared for.
	booted protocol.DesiredState

	ensure func(context.Context) error
}

func (f settingsFollower) Run(ctx context.Context) {
	for last := f.booted; ; {
		var err error
		if last, err = f.desired.Await(ctx, func(o protocol.DesiredState) bool { return !sameSettings(o, last) }); err != nil {
			return
		}
		_ = f.status.Until(ctx, "taking up settings", f.ensure)
	}
}

// hostSettings puts the settings that the machine runs on the host.
type hostSettings struct {
	link     *link
	memory   *memory
	desired  desiredInput
	image    osimage.Contents
	changing *sync.Mutex
}

// prepare names the machine and learns the cluster's CA.
func (h hostSettings) prepare(ctx context.Context) error {
	if err := host.SetHostname(h.desired.Get().Machine.Name); err != nil {
		return err
	}
	if err := prepareNetwork(ctx, h.desired.Get()); err != nil {
		return err
	}
	if h.memory.Get().ClusterCA != "" {
		return nil
	}
	files, err := h.link.secrets(ctx, protocol.SecretsRequest{})
	if err != nil {
		return err
	}
	return h.memory.remember(func(f *facts) { f.ClusterCA = files["ca.crt"] })
}

func (h hostSettings) ensure(ctx context.Context) error {
	h.changing.Lock()
	defer h.changing.Unlock()
	o := h.desired.Get()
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
	if h.memory.Get().Stage == stageMember {
		if err := kubeadm.KeepTaints(o.Machine); err != nil {
			return err
		}
	}
	return containerd.Start(ctx, h.image, o)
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
