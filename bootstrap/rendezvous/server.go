// Package rendezvous serves the protocol: HTTPS and the store around the state
// machine of package formation.
package rendezvous

import (
	"context"
	"crypto/cipher"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"golang.org/x/crypto/chacha20poly1305"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/bootstrap/internal/handover"
	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/rendezvous/page"
	"github.com/kiln/kiln/bootstrap/rendezvous/store"
	"github.com/kiln/kiln/manifests"
)

// DefaultLease is the usual Options.Lease.
const DefaultLease = 2 * time.Minute

// Options are what a member of the rendezvous runs with.
type Options struct {
	State *keyring.Keyring
	// Manifest is served only if the store has none yet.
	Manifest manifests.Manifest
	Store    store.Store
	// Replace makes room in the store for a member that has lost its data.
	Replace  func(ctx context.Context, peer string) error
	Listener net.Listener
	// Seats is the Store of a member on a control plane, and HandOver shares the Listener there.
	Seats    *store.Etcd
	HandOver *handover.Server
	// Monitor, if set, serves health and metrics over plain HTTP.
	Monitor net.Listener
	// Advertise is the URL to which other members pass requests while this one leads.
	Advertise string
	// Lease is how long a control plane keeps its right to init or join without a heartbeat.
	Lease time.Duration
	Now   func() time.Time
	Log   *slog.Logger
}

// services are what the handlers of requests share.
type services struct {
	Options
	keys   *keyring.ServerKeys
	seal   cipher.AEAD
	ca     *pki.Authority
	audit  *auditLog
	limits limits
	logins *page.Logins
	// seating lets the members of a hosted store change one at a time.
	seating sync.Mutex
}

// server is one member: it leads, or passes requests on to the one that does.
type server struct {
	*services
	metrics *metrics
	// toLeader carries the requests that this member passes on.
	toLeader *http.Transport
	// formed is ServerKeys.Formed, for the goroutine that leads.
	formed bool

	mu         sync.Mutex
	leadership leadership
}

// Serve runs until ctx ends, and then returns nil. It closes the listeners.
func Serve(ctx context.Context, o Options) error {
	s, err := newServer(o)
	if err != nil {
		return err
	}
	defer s.audit.close()
	defer s.toLeader.CloseIdleConnections()
	pins := &pinWatch{refused: s.refusedBy}
	config, err := s.tlsConfig(pins)
	if err != nil {
		return err
	}
	handler := withHandOver(o.HandOver, config, s.handler())
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return s.lead(running) })
	group.Go(func() error { return serveHTTP(running, o.Listener, config, pins.connState, handler) })
	if o.Monitor != nil {
		group.Go(func() error { return serveHTTP(running, o.Monitor, nil, nil, s.monitorHandler()) })
	}
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

func newServer(o Options) (s *server, err error) {
	s = &server{services: &services{Options: o}, leadership: leadership{over: make(chan struct{})}}
	if s.keys, err = o.State.Server(); err != nil {
		return nil, err
	}
	if s.seal, err = chacha20poly1305.NewX(s.keys.Seal); err != nil {
		return nil, err
	}
	if s.ca, err = pki.ParseAuthority(s.keys.CA); err != nil {
		return nil, err
	}
	if s.toLeader, err = s.memberTransport(); err != nil {
		return nil, err
	}
	s.formed = s.keys.Formed
	s.logins = page.NewLogins(s.keys.Seal)
	s.metrics = newMetrics(s)
	s.audit, err = openAudit(o.State.Dir, o.Log, o.Now)
	return s, err
}

func (s *server) issue(leaf pki.Leaf) (*tls.Certificate, error) {
	pair, err := s.ca.Issue(leaf, s.Now())
	if err != nil {
		return nil, err
	}
	return pair.TLS()
}

func (s *server) tlsConfig(pins *pinWatch) (*tls.Config, error) {
	// Kiln's own clients go by the pin. The names are for others, such as a health check.
	leaf := pki.Leaf{Name: "kiln-rendezvous-server", Server: true, Hosts: []string{"localhost", "127.0.0.1", "::1"}}
	for _, raw := range s.Manifest.Rendezvous.URLs {
		if u, err := url.Parse(raw); err == nil {
			leaf.Hosts = append(leaf.Hosts, u.Hostname())
		}
	}
	cert, err := s.issue(leaf)
	if err != nil {
		return nil, err
	}
	cert.Certificate = append(cert.Certificate, s.ca.Certificate.Raw)
	handshakes := newTurnstile()
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{*cert},
		// The handshake proves the key. The certificate is checked with each
		// request, where a refusal can say what to do.
		ClientAuth:             tls.RequestClientCert,
		SessionTicketsDisabled: true,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			pins.hello(hello)
			handshakes.pass()
			return nil, nil
		},
	}, nil
}

func serveHTTP(ctx context.Context, l net.Listener, config *tls.Config, connState func(net.Conn, http.ConnState), handler http.Handler) error {
	h := &http.Server{
		Handler:           handler,
		TLSConfig:         config,
		ConnState:         connState,
		ReadHeaderTimeout: readTimeout,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    maxHeader,
		// Another member passes on the polls of thousands of nodes over a few connections.
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 8192, SendPingTimeout: time.Minute, WriteByteTimeout: time.Minute},
		// It would log each failed handshake, which any stranger can cause.
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	defer context.AfterFunc(ctx, func() { _ = h.Close() })()
	l = netutil.LimitListener(l, maxConnections)
	var err error
	if config != nil {
		err = h.ServeTLS(l, "", "")
	} else {
		err = h.Serve(l)
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return fmt.Errorf("serving on %s: %w", l.Addr(), err)
}
