// Package metrics passes on what Kubernetes' own programs serve on loopback, to scrapers that the cluster has authorised.
// etcd and kube-proxy check nobody themselves, and the others have no certificate that a scraper could verify.
package metrics

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// Target is a program's port on loopback. The same port is opened at the machine's address.
type Target struct {
	Port uint16
	// Secure is set for one that has TLS, and wants to see the scraper's token.
	Secure bool
}

// Targets are those that a machine exposes. They leave out a program whose own address the manifest sets.
func Targets(o protocol.DesiredState) (targets []Target) {
	c, plane := o.Cluster, o.Machine.Plays(manifests.ControlPlane)
	moved := func(p manifests.Component) bool { return p.Args["bind-address"]+p.Args["secure-port"] != "" }
	add := func(t Target, runs, moved bool) {
		if c.Metrics.Expose && runs && !moved {
			targets = append(targets, t)
		}
	}
	add(Target{2381, false}, o.Machine.Plays(manifests.Etcd) || plane && len(o.Etcd) == 0, c.Etcd.Args["listen-metrics-urls"] != "")
	add(Target{10249, false}, o.Machine.InKubernetes() && c.KubeProxy.Mode != "none", c.KubeProxy.Config["metricsBindAddress"] != nil)
	add(Target{10257, true}, plane, moved(c.ControllerManager))
	add(Target{10259, true}, plane, moved(c.Scheduler))
	return targets
}

// Server keeps the ports of the Targets open.
type Server struct {
	Status  *control.Status
	Desired control.Input[protocol.DesiredState]
	Address control.Input[netip.Addr]
	Guard   *Guard
	// CertFile and KeyFile are read at each handshake, since they are renewed.
	CertFile, KeyFile string
}

// Run closes the ports when it ends.
func (s Server) Run(ctx context.Context) {
	open := map[netip.AddrPort]*http.Server{}
	keep := func(wanted map[netip.AddrPort]Target) (err error) {
		for at, server := range open {
			if _, ok := wanted[at]; !ok {
				err = errors.Join(err, server.Close())
				delete(open, at)
			}
		}
		for at, target := range wanted {
			if open[at] != nil {
				continue
			}
			listener, errListen := net.Listen("tcp", at.String())
			if err = errors.Join(err, errListen); errListen == nil {
				server := s.server(target)
				open[at] = server
				go func() { _ = server.ServeTLS(listener, "", "") }()
			}
		}
		return err
	}
	s.Status.Keep(ctx, "exposing metrics", control.Resync, func(context.Context) error {
		wanted := map[netip.AddrPort]Target{}
		if address := s.Address.Get(); address.IsValid() {
			for _, t := range Targets(s.Desired.Get()) {
				wanted[netip.AddrPortFrom(address, t.Port)] = t
			}
		}
		return keep(wanted)
	}, s.Desired, s.Address)
	_ = keep(nil)
}

// loopback cannot verify the certificates that the controller manager and the scheduler make for themselves.
var loopback = &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, IdleConnTimeout: 2 * time.Minute}

func (s Server) server(t Target) *http.Server {
	// Anybody can fail a handshake, which must not fill the journal and the console.
	quiet := slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	proxy := &httputil.ReverseProxy{Transport: loopback, ErrorLog: quiet, Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL, r.Out.Host = &url.URL{Scheme: "https", Host: fmt.Sprint("127.0.0.1:", t.Port), Path: r.In.URL.Path}, ""
		if !t.Secure {
			r.Out.URL.Scheme = "http"
			r.Out.Header.Del("Authorization")
		}
	}}
	routes := http.NewServeMux()
	for _, path := range []string{"/metrics", "/metrics/slis", "/metrics/resources"} {
		routes.Handle("GET "+path, s.Guard.Protect(proxy))
	}
	return &http.Server{
		Handler: routes, ErrorLog: quiet, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 32 << 10,
		TLSConfig: &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(s.CertFile, s.KeyFile)
			return &pair, err
		}},
	}
}
