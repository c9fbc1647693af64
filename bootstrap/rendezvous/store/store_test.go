package store

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

func open(t *testing.T, c Config) *Etcd {
	e, err := Open(c)
	must.Do(err)
	t.Cleanup(e.Close)
	return e
}

func lead(t *testing.T, e *Etcd, self string) Term {
	t.Helper()
	term, err := e.Lead(t.Context(), self, func(string) {})
	must.Do(err)
	return term
}

func TestOneMemberKeepsRecordsAndOpensNoPort(t *testing.T) {
	t.Parallel()
	c := Config{Dir: t.TempDir(), ID: "test"}
	e := must.Get(Open(c))
	if n := len(e.server.Peers) + len(e.server.Clients); n != 0 {
		t.Fatalf("it has %d listeners", n)
	}
	if _, err := Open(c); err == nil || !strings.Contains(err.Error(), "another kiln serve") {
		t.Fatalf("a second opening: %v", err)
	}
	term, count := lead(t, e, ""), 0
	for count <= loadPage {
		records := map[string][]byte{}
		for range MaxWrite {
			records[fmt.Sprint("node/", count)] = fmt.Append(nil, count)
			count++
		}
		must.Do(term.Write(t.Context(), records))
	}
	must.Do(term.Write(t.Context(), map[string][]byte{"node/0": nil}))
	e.Close()

	records := must.Get(lead(t, open(t, c), "").Load(t.Context()))
	if len(records) != count-1 || string(records["node/7"]) != "7" {
		t.Fatalf("%d of %d records came back, and one as %q", len(records), count-1, records["node/7"])
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	e := open(t, Config{Dir: t.TempDir(), ID: "test"})
	lead(t, e, "")
	must.Get(e.client.Put(t.Context(), e.prefix+schemaKey, "2"))
	if _, err := e.Lead(t.Context(), "", func(string) {}); !errors.Is(err, ErrSchema) {
		t.Fatalf("got %v", err)
	}
	c := Config{Dir: t.TempDir()}
	must.Do(os.WriteFile(c.layoutPath(), []byte(`{"version":2}`), 0o600))
	if _, err := Open(c); !errors.Is(err, ErrSchema) {
		t.Fatalf("got %v", err)
	}
}

func TestAMemberWithNoQuorumStopsAndKeepsItsKind(t *testing.T) {
	t.Parallel()
	c := Config{Dir: t.TempDir(), ID: "test", PeerCA: must.Get(pki.NewAuthority("peers", time.Now(), time.Hour)), Now: time.Now()}
	for range 3 {
		c.Peers = append(c.Peers, "https://"+need.Address())
	}
	c.Peer = c.Peers[0]
	e := must.Get(Open(c))
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := e.Lead(ctx, "", func(string) {}); err == nil {
		t.Fatal("one of three leads alone")
	}
	e.Close()
	if _, err := Open(Config{Dir: c.Dir}); !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), "--peer "+c.Peer) {
		t.Fatalf("got %v", err)
	}
}

// existing starts an etcd with its default limits, which wants client certificates.
func existing(t *testing.T) Config {
	dir := t.TempDir()
	root := must.Get(pki.NewAuthority("etcd", time.Now(), time.Hour))
	ca := must.Get(pki.ParseAuthority(root))
	pair := must.Get(ca.Issue(pki.Leaf{Name: "etcd", Hosts: []string{"127.0.0.1"}, Server: true, Client: true}, time.Now()))
	file := func(name, text string) string {
		must.Do(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return filepath.Join(dir, name)
	}
	config, address := embed.NewConfig(), url.URL{Scheme: "https", Host: need.Address()}
	config.Dir, config.ZapLoggerBuilder = filepath.Join(dir, "data"), embed.NewZapLoggerBuilder(zap.NewNop())
	config.ListenPeerUrls, config.ListenClientUrls, config.AdvertiseClientUrls = nil, []url.URL{address}, []url.URL{address}
	config.ClientTLSInfo = transport.TLSInfo{
		CertFile: file("crt", pair.Certificate), KeyFile: file("key", pair.Key), TrustedCAFile: file("ca", root.Certificate), ClientCertAuth: true,
	}
	server := must.Get(embed.StartEtcd(config))
	t.Cleanup(server.Close)
	<-server.Server.ReadyNotify()
	roots := x509.NewCertPool()
	roots.AddCert(ca.Certificate)
	return Config{ID: "test", Endpoints: []string{address.String()}, TLS: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{*must.Get(pair.TLS())}}}
}

func TestADeposedLeaderIsFencedOutOfAnExistingEtcd(t *testing.T) {
	t.Parallel()
	c := existing(t)
	member := func(id string) *Etcd {
		c.Dir, c.ID = t.TempDir(), id
		return open(t, c)
	}
	first, second := lead(t, member("one"), "https://first"), member("one")
	records := map[string][]byte{}
	for i := range MaxWrite {
		records[fmt.Sprint(i)] = []byte("first")
	}
	must.Do(first.Write(t.Context(), records))
	if got := must.Get(lead(t, member("another"), "https://first").Load(t.Context())); len(got) != 0 {
		t.Fatalf("another rendezvous sees %d records", len(got))
	}

	next, err := second.Lead(t.Context(), "https://second", func(leader string) {
		if leader == "https://first" {
			first.(*term).session.Orphan() // As if it froze.
		}
	})
	must.Do(err)
	if first.Write(t.Context(), nil) == nil || first.Write(t.Context(), map[string][]byte{"0": []byte("late")}) == nil {
		t.Fatal("the old leader is still heard")
	}
	if got := must.Get(next.Load(t.Context())); len(got) != MaxWrite || string(got["0"]) != "first" {
		t.Fatalf("%d records, the first %q", len(got), got["0"])
	}
}
