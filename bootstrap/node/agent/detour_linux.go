package agent

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/balancer"
	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/protocol"
)

const (
	endDetour   = "add table ip kiln-detour\ndelete table ip kiln-detour\n"
	beginDetour = endDetour + `add table ip kiln-detour
add chain ip kiln-detour out { type nat hook output priority -100; }
add rule ip kiln-detour out ip daddr 127.0.0.1 tcp dport 2379 dnat to %s
`
)

// detourEtcd leads the API server's new connections to the other members of a stacked
// etcd. It knows only its own, and would stall its clients while that one restarts.
func detourEtcd(ctx context.Context, o protocol.DesiredState) (end func(), err error) {
	var others []string
	for _, peer := range without(o.ControlPlanes, o.Machine.Name) {
		others = append(others, netip.AddrPortFrom(peer.Address, 2379).String())
	}
	if len(o.Etcd) > 0 || len(others) == 0 {
		return func() {}, nil
	}
	l, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	serving, stop := context.WithCancel(ctx)
	b := balancer.New(func(context.Context, string) balancer.Health { return balancer.Ready }, time.Hour)
	b.SetBackends(serving, others)
	go func() { _ = b.Serve(serving, l) }()
	if err := host.Nft(ctx, fmt.Sprintf(beginDetour, l.Addr())); err != nil {
		stop()
		return nil, err
	}
	return func() {
		// A rule that stays must keep its listener. Connections that are open outlast both.
		if host.Nft(ctx, endDetour) == nil {
			stop()
		}
	}, nil
}
