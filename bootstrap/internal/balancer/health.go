package balancer

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"time"
)

// Health is what a probe found.
type Health int

// From worst to best.
const (
	Silent Health = iota
	Unready
	Ready
)

// Probe asks the server at HOST:PORT how it is.
type Probe func(ctx context.Context, address string) Health

const (
	probeTimeout = 5 * time.Second
	// silentProbes in a row cut a backend's connections. A machine that lost
	// power sends no reset, and its clients would hang until their own time-outs.
	silentProbes = 3
)

// backend's fields, but for its address, are guarded by the Balancer's mutex.
type backend struct {
	address string
	listed  bool
	health  Health
	conns   map[net.Conn]struct{}
}

func (b *Balancer) watch(ctx context.Context, be *backend) {
	for silent := 0; ; {
		health := Ready
		if !b.onlyChoice(be) {
			health = b.probe(ctx, be.address)
		}
		if silent++; health != Silent {
			silent = 0
		}
		if !b.record(be, health, silent >= silentProbes) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(b.interval):
		}
	}
}

// onlyChoice tells whether a backend was ready and has no rival. No probe could
// change where connections go, and every node's would fall on the one server.
func (b *Balancer) onlyChoice(be *backend) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.backends) == 1 && be.listed && be.health == Ready
}

// record reports whether the backend is still of interest.
func (b *Balancer) record(be *backend, health Health, dead bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	be.health = health
	if dead && b.anyReady() {
		for conn := range be.conns {
			conn.Close()
		}
	}
	if !be.listed && len(be.conns) == 0 {
		delete(b.backends, be.address)
		return false
	}
	return true
}

// anyReady tells whether a client that is cut off has somewhere better to go.
func (b *Balancer) anyReady() bool {
	for _, be := range b.backends {
		if be.listed && be.health == Ready {
			return true
		}
	}
	return false
}

// APIProbe asks an API server's /readyz, trusting only the cluster's CA.
func APIProbe(caPEM []byte) (Probe, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(caPEM) {
		return nil, errors.New("the cluster's CA certificate is not PEM")
	}
	client := &http.Client{Timeout: probeTimeout, Transport: &http.Transport{
		// Every API server's certificate has this name, whatever address reaches it.
		TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "kubernetes", MinVersion: tls.VersionTLS12},
		IdleConnTimeout: time.Minute,
	}}
	return func(ctx context.Context, address string) Health {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+"/readyz", nil)
		if err != nil {
			return Silent
		}
		resp, err := client.Do(req)
		if err != nil {
			return Silent
		}
		defer resp.Body.Close()
		_, _ = io.Copy(io.Discard, io.LimitReader(resp.Body, 64<<10))
		// A server that refuses anonymous requests has still shown that it serves.
		if resp.StatusCode >= http.StatusInternalServerError {
			return Unready
		}
		return Ready
	}, nil
}
