// Package balancer spreads TCP connections over the API servers that are ready.
package balancer

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"
)

// dialTimeout is what a client loses to a machine that has just died.
const dialTimeout = 2 * time.Second

// Balancer passes connections through untouched, so TLS stays end to end.
type Balancer struct {
	// Dial reaches a backend. It may be replaced before Serve.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	probe    Probe
	interval time.Duration

	mu       sync.Mutex
	backends map[string]*backend
}

// New returns a balancer that probes each backend once an interval.
func New(probe Probe, interval time.Duration) *Balancer {
	return &Balancer{Dial: new(net.Dialer).DialContext, probe: probe, interval: interval, backends: map[string]*backend{}}
}

// SetBackends replaces the HOST:PORT addresses. One that is dropped keeps its
// connections for as long as it answers.
func (b *Balancer) SetBackends(ctx context.Context, addresses []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for address, be := range b.backends {
		be.listed = slices.Contains(addresses, address)
	}
	for _, address := range addresses {
		if b.backends[address] == nil {
			be := &backend{address: address, listed: true, conns: map[net.Conn]struct{}{}}
			b.backends[address] = be
			go b.watch(ctx, be)
		}
	}
}

// Serve accepts connections until the context ends.
func (b *Balancer) Serve(ctx context.Context, l net.Listener) error {
	defer context.AfterFunc(ctx, func() { l.Close() })()
	for {
		client, err := l.Accept()
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		go b.forward(ctx, client)
	}
}

func (b *Balancer) forward(ctx context.Context, client net.Conn) {
	defer client.Close()
	for _, be := range b.ranked() {
		dialing, cancel := context.WithTimeout(ctx, dialTimeout)
		server, err := b.Dial(dialing, "tcp", be.address)
		cancel()
		if err != nil {
			continue
		}
		b.mu.Lock()
		be.conns[server] = struct{}{}
		b.mu.Unlock()

		splice(client, server)

		b.mu.Lock()
		delete(be.conns, server)
		b.mu.Unlock()
		return
	}
}

// ranked puts the healthiest first. The others are still tried: a probe can be
// out of date, and kubeadm talks to an API server before it is ready.
func (b *Balancer) ranked() []*backend {
	b.mu.Lock()
	defer b.mu.Unlock()
	var list []*backend
	for _, be := range b.backends {
		if be.listed {
			list = append(list, be)
		}
	}
	rand.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	slices.SortStableFunc(list, func(x, y *backend) int { return int(y.health - x.health) })
	return list
}

// splice returns once the server has no more to say. A client that has only
// closed its sending half still gets its answer.
func splice(client, server net.Conn) {
	defer server.Close()
	go func() {
		_, err := io.Copy(server, client)
		if tcp, ok := server.(*net.TCPConn); ok && err == nil {
			_ = tcp.CloseWrite()
		} else {
			server.Close()
		}
	}()
	_, _ = io.Copy(client, server)
}
