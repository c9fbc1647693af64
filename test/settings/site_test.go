//go:build cluster && linux

package settings

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/test/harness"
)

const gateway = "198.18.0.1"

// site is the servers around the cluster. They listen inside the lab's closed network.
type site struct {
	t      *testing.T
	ca     pki.Pair
	labNet netns.NsHandle

	mu   sync.Mutex
	seen []string
}

func (s *site) note(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen = append(s.seen, fmt.Sprintf(format, args...))
}

// noted returns the notes that begin with prefix, each once.
func (s *site) noted(prefix string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(s.seen))), func(n string) bool { return !strings.HasPrefix(n, prefix) })
}

func (s *site) issue(hosts ...string) pki.Pair {
	authority, err := pki.ParseAuthority(s.ca)
	harness.Must(s.t, err)
	pair, err := authority.Issue(pki.Leaf{Name: hosts[0], Hosts: hosts, Server: true, Life: time.Hour}, time.Now())
	harness.Must(s.t, err)
	return pair
}

func (s *site) tls(host string) *tls.Config {
	certificate, err := s.issue(host).TLS()
	harness.Must(s.t, err)
	return &tls.Config{Certificates: []tls.Certificate{*certificate}}
}

func (s *site) listen(port int) net.Listener {
	return harness.Listen(s.t, s.labNet, fmt.Sprintf("%s:%d", gateway, port))
}

func (s *site) serve(l net.Listener, h http.Handler) {
	server := &http.Server{Handler: h, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(l) }()
	s.t.Cleanup(func() { server.Close() })
}

// serveDNS gives one address to every name in a zone.
func (s *site) serveDNS(port int, zone, address string) {
	harness.ServeDNS(s.t, s.labNet, fmt.Sprintf("%s:%d", gateway, port), func(m *dnsmessage.Message) {
		m.RecursionAvailable = true
		if q := m.Questions[0]; !strings.HasSuffix(strings.ToLower(q.Name.String()), zone) {
			m.RCode = dnsmessage.RCodeNameError
		} else if q.Type == dnsmessage.TypeA {
			m.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: 60},
				Body:   &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()},
			}}
		}
	})
}

// proxy notes every request, and leads only to far.example, which no DNS server knows.
func (s *site) proxy(far net.Addr) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.note("proxy %s", r.Host)
		r.Header.Set("Authorization", r.Header.Get("Proxy-Authorization"))
		if _, password, _ := r.BasicAuth(); password != proxyPassword || r.Host != "far.example:443" {
			http.Error(w, "refused", http.StatusForbidden)
			return
		}
		server, err := net.Dial("tcp", far.String())
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer server.Close()
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer client.Close()
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(server, client)
			server.Close()
		}()
		_, _ = io.Copy(client, server)
	})
}
