package rendezvous

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/store"
	"github.com/kiln/kiln/manifests"
)

// StoreOptions choose a member's store. The zero value is an embedded one, with no other member.
type StoreOptions struct {
	// Peers are the URLs of all embedded members, and Peer is this one's.
	Peer  string
	Peers []string
	// Rejoin has the others take this member back if it has no data.
	Rejoin bool
	// Endpoints are those of an etcd that exists, and the files are for reaching it.
	Endpoints                 []string
	CAFile, CertFile, KeyFile string
}

// StoreSetup is options that have been checked.
type StoreSetup struct {
	config store.Config
	rejoin bool
}

// Prepare reads the files and makes nothing, so that wrong options leave no state folder behind.
func (o StoreOptions) Prepare() (s StoreSetup, err error) {
	s = StoreSetup{store.Config{Peer: o.Peer, Peers: o.Peers, Endpoints: o.Endpoints}, o.Rejoin}
	if o.Rejoin && o.Peer == "" {
		return s, manifests.Inputf("--rejoin is for one of several members; give --peer and --peers too")
	}
	if o.CAFile != "" || o.CertFile != "" {
		if s.config.TLS, err = o.tls(); err != nil {
			return s, err
		}
	}
	return s, s.config.Check()
}

func (o StoreOptions) tls() (*tls.Config, error) {
	if len(o.Endpoints) == 0 {
		return nil, manifests.Inputf("--etcd-ca and --etcd-cert are for an etcd that exists; name it with --etcd")
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if o.CAFile != "" {
		data, err := os.ReadFile(o.CAFile)
		if err != nil {
			return nil, manifests.Inputf("reading --etcd-ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(data) {
			return nil, manifests.Inputf("%s holds no PEM certificate; give --etcd-ca the file of etcd's CA", o.CAFile)
		}
	}
	if o.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(o.CertFile, o.KeyFile)
		if err != nil {
			return nil, manifests.Inputf("reading --etcd-cert and --etcd-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// Open starts or connects to the keyring's store. urls are where a member that rejoins finds the others.
func (s StoreSetup) Open(ctx context.Context, ring *keyring.Keyring, urls []string, now time.Time) (*store.Etcd, error) {
	keys, err := ring.Server()
	if err != nil {
		return nil, err
	}
	c := s.config
	c.Dir, c.ID, c.PeerCA, c.Now = ring.StoreDir(), strings.TrimPrefix(ring.Pin(), "sha256:")[:16], keys.PeerCA, now
	if s.rejoin {
		c.Rejoin = func() error { return askToRejoin(ctx, ring, urls, c.Peer, now) }
	}
	return store.Open(c)
}

// askToRejoin asks the members that run to take back one that has lost its data.
func askToRejoin(ctx context.Context, ring *keyring.Keyring, urls []string, peer string, now time.Time) error {
	others, err := ring.OperatorClient(urls, now)
	if err != nil {
		return err
	}
	defer others.Close()
	// The others may be electing, and etcd changes no member for seconds after that.
	if _, err := backoff.Retry(ctx, func() (none struct{}, err error) {
		if err = others.Rejoin(ctx, protocol.RejoinRequest{PeerURL: peer}); protocol.CodeOf(err) != protocol.CodeRetry {
			err = backoff.Permanent(err)
		}
		return none, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(time.Second)), backoff.WithMaxElapsedTime(31*time.Second)); err != nil {
		return fmt.Errorf("asking the other members, at rendezvous.urls, to take this one back: %w", err)
	}
	return nil
}
