package supervisor

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/bootstrap/internal/balancer"
	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// forward opens the only doors of the lab's network: from the nodes to the
// rendezvous, and from the host's loopback to the API servers.
func (s *supervisor) forward(ctx context.Context, group *errgroup.Group) error {
	serve := func(b *balancer.Balancer, l net.Listener) { group.Go(func() error { return b.Serve(ctx, l) }) }
	for _, member := range s.lab.Rendezvous {
		l, err := s.driver.Listen(member.Port)
		if err != nil {
			return err
		}
		b := balancer.New(func(context.Context, string) balancer.Health { return balancer.Ready }, time.Hour)
		b.SetBackends(ctx, []string{member.Listen.String()})
		serve(b, l)
	}

	s.api = balancer.New(readyz(s.dial), time.Second)
	s.api.Dial = s.dial
	loopback, err := net.Listen("tcp4", s.lab.API.String())
	if err != nil {
		return fmt.Errorf("%w; free the lab's API port, or run kiln lab down and up", err)
	}
	serve(s.api, loopback)
	m, err := s.lab.Manifest()
	if err != nil || m.Cluster.Endpoint.Mode != manifests.EndpointExternal {
		return err
	}
	outside, err := s.driver.Listen(protocol.APIPort)
	if err == nil {
		serve(s.api, outside)
	}
	return err
}

// openDoors leads from the host's loopback to the rendezvous on each control plane. No node can come the other way.
func (s *supervisor) openDoors(ctx context.Context) error {
	for _, node := range s.lab.Nodes {
		if !node.Door.IsValid() || slices.Contains(s.doors, node.Door) {
			continue
		}
		l, err := net.Listen("tcp4", node.Door.String())
		if err != nil {
			return fmt.Errorf("%w; free that port, or run kiln lab down and up", err)
		}
		s.doors = append(s.doors, node.Door)
		b := balancer.New(func(context.Context, string) balancer.Health { return balancer.Ready }, time.Hour)
		b.Dial = s.dial
		b.SetBackends(ctx, []string{netip.AddrPortFrom(node.Address, protocol.RendezvousPort).String()})
		go b.Serve(ctx, l) //nolint:errcheck // A caller finds the door shut.
	}
	return nil
}

func (s *supervisor) dial(ctx context.Context, _, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	return s.driver.Dial(ctx, to)
}

func apiServers(l *lab.Lab) (addresses []string) {
	for _, node := range l.Nodes {
		if slices.Contains(node.Runs, manifests.ControlPlane) {
			addresses = append(addresses, netip.AddrPortFrom(node.Address, protocol.APIPort).String())
		}
	}
	return addresses
}

// readyz checks no certificate. It sends no secret, only chooses among the
// lab's own machines, and leaves the clients' TLS end to end.
func readyz(dial func(context.Context, string, string) (net.Conn, error)) balancer.Probe {
	client := &http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{
		// The transport goes on dialling after its request has timed out.
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
			defer cancel()
			return dial(ctx, network, address)
		},
		TLSHandshakeTimeout: 10 * time.Second,
		TLSClientConfig:     &tls.Config{InsecureSkipVerify: true},
	}}
	return func(ctx context.Context, address string) balancer.Health {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+"/readyz", nil)
		if err != nil {
			return balancer.Silent
		}
		resp, err := client.Do(req)
		if err != nil {
			return balancer.Silent
		}
		defer resp.Body.Close()
		_, _ = io.Copy(io.Discard, io.LimitReader(resp.Body, 64<<10))
		if resp.StatusCode >= http.StatusInternalServerError {
			return balancer.Unready
		}
		return balancer.Ready
	}
}
