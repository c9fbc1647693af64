package agent

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/balancer"
	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/node/podnet"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

const (
	kubeletUnit   = "kubelet.service"
	probeInterval = 2 * time.Second
)

func (a *agent) startBalancer(ctx context.Context) (err error) {
	if a.probe, err = balancer.APIProbe([]byte(a.memory.get().ClusterCA)); err != nil {
		return err
	}
	b := balancer.New(a.probe, probeInterval)
	go a.keep(ctx, "choosing API servers", resync, func(ctx context.Context) error {
		b.SetBackends(ctx, backends(a.memory.get()))
		return nil
	}, a.memory)

	var l net.Listener
	if err := a.until(ctx, "starting the balancer", func(context.Context) (err error) {
		l, err = net.Listen("tcp", kubeadm.Endpoint)
		return err
	}); err != nil {
		return err
	}
	go func() {
		_ = a.until(ctx, "balancing", func(ctx context.Context) error { return b.Serve(ctx, l) })
	}()
	return nil
}

// runMember keeps a node going. None of it needs the rendezvous.
func (a *agent) runMember(ctx context.Context, controlPlane bool) error {
	a.enter(protocol.PhaseStarting, "")
	go a.keepKubelet(ctx)
	go a.keepMembership(ctx)
	if controlPlane {
		go a.runControlPlane(ctx)
	}
	go a.watchCluster(ctx)
	go a.takeTurns(ctx)

	if _, err := a.nodes.await(ctx, func(nodes []node) bool { return len(nodes) > 0 }); err != nil {
		return err
	}
	a.keep(ctx, "keeping the pod network", resync, a.followNodes, &a.nodes, &a.address, &a.blind)
	return context.Cause(ctx)
}

// keepKubelet starts the kubelet, and again when the address changes. Otherwise
// it is systemd's to restart, and an operator's to stop.
func (a *agent) keepKubelet(ctx context.Context) {
	if _, err := a.address.await(ctx, netip.Addr.IsValid); err != nil {
		return
	}
	verb := "start"
	a.keep(ctx, "starting the kubelet", resync, func(ctx context.Context) error {
		changed, err := a.writeKubeletEnv()
		if changed {
			verb = "restart"
		}
		if err == nil && verb != "" {
			if err = host.Systemctl(ctx, verb, kubeletUnit); err == nil {
				verb = ""
			}
		}
		return err
	}, &a.address)
}

// writeKubeletEnv keeps the address out of kubeadm's files, since a worker's may change.
func (a *agent) writeKubeletEnv() (changed bool, err error) {
	address := a.address.get()
	if !address.IsValid() {
		return false, errors.New("the machine has no address yet")
	}
	env := host.EnvironmentFile(map[string]string{"KUBELET_EXTRA_ARGS": "--node-ip=" + address.String()})
	return host.WriteFile("/run/kiln/kubelet.env", env, 0o644)
}

// followNodes routes to the other nodes' pods, and then reports how this node stands.
func (a *agent) followNodes(ctx context.Context) error {
	o := a.orders.get()
	var self node
	var peers []podnet.Member
	for _, n := range a.nodes.get() {
		if n.name == o.Machine.Name {
			self = n
		} else if n.Address.IsValid() && n.Subnet.IsValid() {
			peers = append(peers, n.Member)
		}
	}
	if o.Cluster.Network.Plugin == manifests.PluginBuiltin {
		if !self.Subnet.IsValid() {
			a.notReady("waiting for a share of the pod range")
			return podnet.Withdraw()
		}
		if self.Address = a.address.get(); !self.Address.IsValid() {
			a.notReady("waiting for an address")
			return nil
		}
		if err := podnet.Apply(ctx, o.Cluster.Network, self.Member, peers); err != nil {
			return err
		}
	}
	switch {
	case a.blind.get():
		a.notReady("it cannot reach an API server")
	case self.name == "", self.bootID != a.report.get().BootID:
		a.notReady("waiting for the kubelet to report")
	case self.trouble != "":
		a.notReady(self.trouble)
	default:
		a.enter(protocol.PhaseReady, "")
	}
	return nil
}

func (a *agent) notReady(why string) {
	if a.report.get().Phase == protocol.PhaseStarting {
		a.enter(protocol.PhaseStarting, why)
	} else {
		a.enter(protocol.PhaseNotReady, why)
	}
}

// connect uses a kubeconfig's identity by way of the loopback balancer. A
// control plane's kubelet.conf names only its own API server.
func connect(kubeconfig string) (*kube.Client, error) {
	return kube.Renewing(func() (kube.Config, error) {
		text, err := os.ReadFile(kubeconfig)
		if err != nil {
			return kube.Config{}, err
		}
		config, err := kube.ParseKubeconfig(text)
		config.Server = "https://" + kubeadm.Endpoint
		return config, err
	})
}
