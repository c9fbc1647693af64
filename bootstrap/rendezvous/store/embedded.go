package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/manifests"
)

const (
	maxRequest = 16 << 20
	// lonePeer only names a member that has no peers. Nothing listens there.
	lonePeer = "unix://kiln:0"
)

// Check refuses a choice of store that cannot work.
func (c Config) Check() error {
	for _, raw := range c.Endpoints {
		if u, err := url.Parse(raw); err != nil || u.Host == "" || u.Scheme != "https" && (u.Scheme != "http" || c.TLS != nil) {
			return manifests.Inputf("%q is not a URL for --etcd; write https://HOST:PORT, or http:// and no --etcd-ca or --etcd-cert", raw)
		}
	}
	for _, raw := range c.Peers {
		if u, err := url.Parse(raw); err != nil || raw != "https://"+u.Host || u.Hostname() == "" || u.Port() == "" {
			return manifests.Inputf("%q is not a URL for --peers; write it like https://192.0.2.10:7444", raw)
		}
	}
	switch distinct := len(slices.Compact(slices.Sorted(slices.Values(c.Peers)))); {
	case len(c.Peers) == 0 && c.Peer == "":
		return nil
	case len(c.Endpoints) > 0:
		return manifests.Inputf("--etcd uses an etcd that exists and --peers makes one; choose either")
	case distinct != len(c.Peers) || distinct != 3 && distinct != 5:
		return manifests.Inputf("--peers must list three or five different URLs, this member's among them")
	case !slices.Contains(c.Peers, c.Peer):
		return manifests.Inputf("--peer must say which of --peers is this member")
	}
	return nil
}

func (e *Etcd) embed(c Config) (err error) {
	config := embed.NewConfig()
	config.Dir = filepath.Join(c.Dir, "etcd")
	if err := c.checkFiles(config.Dir); err != nil {
		return err
	}
	config.ListenClientUrls, config.AdvertiseClientUrls, config.ListenPeerUrls = nil, nil, nil
	config.InitialClusterToken = c.ID
	config.MaxRequestBytes = maxRequest
	config.AutoCompactionMode, config.AutoCompactionRetention = embed.CompactorModePeriodic, "10m"
	// etcd's routine warnings are for those who run it by hand. What stops it must be seen.
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.New(zapcore.NewCore(
		zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig()), os.Stderr, zapcore.PanicLevel)))

	if c.Hosted != nil {
		if err := c.Hosted.configure(c, config); err != nil {
			return err
		}
		return e.start(c, config)
	}

	peers := c.Peers
	if e.alone = len(peers) == 0; e.alone {
		peers = []string{lonePeer}
		// With nobody to hear from, the wait before the first election is lost time.
		config.TickMs, config.ElectionMs = 10, 100
	}
	self, err := url.Parse(cmp.Or(c.Peer, lonePeer))
	if err != nil {
		return err
	}
	config.Name, config.AdvertisePeerUrls = self.Host, []url.URL{*self}
	var members []string
	for _, peer := range peers {
		_, host, _ := strings.Cut(peer, "://")
		members = append(members, host+"="+peer)
	}
	config.InitialCluster = strings.Join(members, ",")
	if !e.alone {
		if err := c.listen(config, *self); err != nil {
			return err
		}
	}
	if c.Rejoin != nil && !wal.Exist(datadir.ToWALDir(config.Dir)) {
		if err := c.Rejoin(); err != nil {
			return err
		}
		config.ClusterState = embed.ClusterStateFlagExisting
	}
	return e.start(c, config)
}

func (e *Etcd) start(c Config, config *embed.Config) (err error) {
	defer func() {
		// etcd panics on some kinds of damage.
		if p := recover(); p != nil {
			err = c.damaged("etcd cannot start from it (%v)", p)
		}
	}()
	server, err := embed.StartEtcd(config)
	if err != nil && strings.Contains(err.Error(), "already been bootstrapped") {
		return errors.New("the other members know this one, but its data is gone; start it with --rejoin")
	} else if err != nil {
		return fmt.Errorf("starting the store in %s: %w", config.Dir, err)
	}
	e.server, e.client = server, v3client.New(server.Server)
	return nil
}

func (e *Etcd) stop() {
	select {
	case <-e.server.Server.ReadyNotify():
	default:
		// A member that never had a quorum would wait for one before it closed.
		e.server.Server.HardStop()
	}
	e.server.Close()
}

// listen opens the peer port, to those only who have a certificate of the peer CA.
func (c Config) listen(config *embed.Config, self url.URL) error {
	ca, err := pki.ParseAuthority(c.PeerCA)
	if err != nil {
		return err
	}
	pair, err := ca.Issue(pki.Leaf{Name: "kiln-store-member", Hosts: []string{self.Hostname()}, Server: true, Client: true}, c.Now)
	if err != nil {
		return err
	}
	info := transport.TLSInfo{
		CertFile:       filepath.Join(c.Dir, "peer.crt"),
		KeyFile:        filepath.Join(c.Dir, "peer.key"),
		TrustedCAFile:  filepath.Join(c.Dir, "peer-ca.crt"),
		ClientCertAuth: true,
		// A member may call from another address than it listens on.
		SkipClientSANVerify: true,
	}
	for path, text := range map[string]string{info.CertFile: pair.Certificate, info.KeyFile: pair.Key, info.TrustedCAFile: c.PeerCA.Certificate} {
		if err := renameio.WriteFile(path, []byte(text), 0o600); err != nil {
			return err
		}
	}
	if _, err := netip.ParseAddr(self.Hostname()); err != nil && self.Hostname() != "localhost" {
		self.Host = net.JoinHostPort("0.0.0.0", self.Port()) // etcd binds no name.
	}
	config.PeerTLSInfo, config.ListenPeerUrls, config.TlsMinVersion = info, []url.URL{self}, "TLS1.3"
	return nil
}

// ErrStopped means that the embedded member has ended, and only a restart can help.
var ErrStopped = errors.New("the embedded store has stopped; if this member was replaced, delete its store folder and start it with --rejoin")

func (e *Etcd) awaitQuorum(ctx context.Context) error {
	if e.server == nil {
		return nil
	}
	select {
	case <-e.server.Server.StopNotify():
		return ErrStopped
	default:
	}
	select {
	case <-e.server.Server.ReadyNotify():
		return nil
	case <-time.After(callTimeout):
		return errors.New("the store has no quorum; more than half of its members must run and reach each other")
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Replace drops the member at peer and makes room for one with no data there.
// Its old self must not come back, for it has voted and forgotten.
func (e *Etcd) Replace(ctx context.Context, peer string) error {
	if e.server == nil || !slices.Contains(e.peers, peer) || peer == e.server.Config().AdvertisePeerUrls[0].String() {
		return manifests.Inputf("%s is not the --peer of another member of this rendezvous", peer)
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	list, err := e.client.MemberList(ctx)
	if err != nil {
		return err
	}
	for _, m := range list.Members {
		if !slices.Contains(m.PeerURLs, peer) {
			continue
		}
		if m.Name == "" {
			return nil // It was added, and has not started yet.
		}
		if _, err := e.client.MemberRemove(ctx, m.ID); err != nil {
			return fmt.Errorf("removing the old member: %w", err)
		}
	}
	if _, err := e.client.MemberAdd(ctx, []string{peer}); err != nil {
		return fmt.Errorf("adding the new member: %w", err)
	}
	return nil
}
