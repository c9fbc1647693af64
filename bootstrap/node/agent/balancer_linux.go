package agent

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/balancer"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

const probeInterval = 2 * time.Second

// loopbackBalancer is how all on the node reach the API servers.
type loopbackBalancer struct {
	status *control.Status
	memory control.Input[facts]

	probe  balancer.Probe
	listen func() (net.Listener, error)
}

// start returns once it listens.
func (l loopbackBalancer) start(ctx context.Context) {
	b := balancer.New(l.probe, probeInterval)
	go l.status.Keep(ctx, "choosing API servers", control.Resync, func(ctx context.Context) error {
		b.SetBackends(ctx, backends(l.memory.Get()))
		return nil
	}, l.memory)

	var listener net.Listener
	if l.status.Until(ctx, "starting the balancer", func(context.Context) (err error) {
		listener, err = l.listen()
		return err
	}) == nil {
		go l.status.Step("balancing", func(ctx context.Context) error { return b.Serve(ctx, listener) }).Run(ctx)
	}
}

// backends are the addresses behind the node's loopback balancer.
func backends(f facts) []string {
	o := f.DesiredState
	api := func(a netip.Addr) string { return netip.AddrPortFrom(a, protocol.APIPort).String() }
	var list []string
	if o.Machine.Plays(manifests.ControlPlane) {
		list = append(list, api(o.Machine.IP))
	}
	// Until its commit, a candidate must not touch a cluster that another has made.
	if f.Stage == stageInit || f.Stage == stageInitDone {
		return list
	}
	switch endpoint := o.Cluster.Endpoint; endpoint.Mode {
	case manifests.EndpointExternal, manifests.EndpointVIP:
		list = append(list, manifests.WithPort(endpoint.Address, protocol.APIPort))
	case manifests.EndpointLB:
		for _, b := range o.Balancers {
			list = append(list, api(b.Address))
		}
	default:
		// The cluster's own list follows changes without the rendezvous, but
		// shrinks as API servers stop, so neither would do alone.
		list = append(list, f.APIServers...)
		for _, cp := range o.ControlPlanes {
			list = append(list, cp.API().String())
		}
	}
	slices.Sort(list)
	return slices.Compact(list)
}

// connect uses a kubeconfig's identity by way of the loopback balancer. A
// control plane's kubelet.conf names only its own API server.
func connect(kubeconfig string) (*kube.Client, error) { return connectTo(kubeadm.Endpoint, kubeconfig) }

func connectTo(address, kubeconfig string) (*kube.Client, error) {
	return kube.Renewing(func() (kube.Config, error) {
		text, err := os.ReadFile(kubeconfig)
		if err != nil {
			return kube.Config{}, err
		}
		config, err := kube.ParseKubeconfig(text)
		config.Server = "https://" + address
		return config, err
	})
}

func connectKubelet() (*kube.Client, error) { return connect(kubeadm.KubeletConf) }

func connectAdmin() (*kube.Client, error) { return connect(kubeadm.AdminConf) }
