package agent

import (
	"context"
	"net/netip"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/node/metrics"
	"github.com/kiln/kiln/bootstrap/node/networkd"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// These controllers serve other people's software.

func (s *shared) metricsServer(certFile, keyFile string) control.Controller {
	return metrics.Server{
		Status: s.status, Desired: s.desired, Address: &s.address, CertFile: certFile, KeyFile: keyFile,
		Guard: metrics.NewGuard(s.memory.Get().ClusterCA, func() (servers []string) {
			o := s.desired.Get()
			if o.Machine.InKubernetes() {
				return []string{kubeadm.Endpoint}
			}
			for _, p := range o.ControlPlanes {
				servers = append(servers, netip.AddrPortFrom(p.Address, protocol.APIPort).String())
			}
			return servers
		}),
	}
}

func (s *shared) cardKeeper(plugin manifests.Plugin) control.Controller {
	return syncer{status: s.status, task: "leaving new cards to the pod network", triggers: []control.Trigger{&s.address}, ensure: func(ctx context.Context) error {
		if own := s.address.Get(); own.IsValid() && plugin == manifests.PluginNone {
			return networkd.LeaveLaterCards(ctx, own)
		}
		return nil
	}}
}
