package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/store"
	"github.com/kiln/kiln/manifests"
)

// storeOptions are the flags of serve that choose its store.
type storeOptions struct {
	peer             string
	peers, endpoints []string
	rejoin           bool
	ca, cert, key    string
}

func (o *storeOptions) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&o.peers, "peers", nil, "the store's `URLs` of all three (or five) members")
	flags.StringVar(&o.peer, "peer", "", "which `URL` of --peers is this member")
	flags.BoolVar(&o.rejoin, "rejoin", false, "if this member has no data, have the others take it back")
	flags.StringSliceVar(&o.endpoints, "etcd", nil, "keep the records in the etcd at these `URLs`")
	flags.StringVar(&o.ca, "etcd-ca", "", "the `file` of that etcd's CA (default: this machine's CAs)")
	flags.StringVar(&o.cert, "etcd-cert", "", "the `file` of a client certificate for that etcd")
	flags.StringVar(&o.key, "etcd-key", "", "the `file` of that certificate's key")
	cmd.MarkFlagsRequiredTogether("etcd-cert", "etcd-key")
}

func (o storeOptions) config() (c store.Config, err error) {
	c = store.Config{Peer: o.peer, Peers: o.peers, Endpoints: o.endpoints}
	if o.rejoin && o.peer == "" {
		return c, manifests.Inputf("--rejoin is for one of several members; give --peer and --peers too")
	}
	if o.ca != "" || o.cert != "" {
		if c.TLS, err = o.tls(); err != nil {
			return c, err
		}
	}
	return c, c.Check()
}

func (o storeOptions) tls() (*tls.Config, error) {
	if len(o.endpoints) == 0 {
		return nil, manifests.Inputf("--etcd-ca and --etcd-cert are for an etcd that exists; name it with --etcd")
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if o.ca != "" {
		data, err := os.ReadFile(o.ca)
		if err != nil {
			return nil, manifests.Inputf("reading --etcd-ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(data) {
			return nil, manifests.Inputf("%s holds no PEM certificate; give --etcd-ca the file of etcd's CA", o.ca)
		}
	}
	if o.cert != "" {
		pair, err := tls.LoadX509KeyPair(o.cert, o.key)
		if err != nil {
			return nil, manifests.Inputf("reading --etcd-cert and --etcd-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (o storeOptions) peerHost() string {
	if u, err := url.Parse(o.peer); err == nil {
		return u.Hostname()
	}
	return ""
}

// rejoin asks the members that run to take back one that has lost its data.
func rejoin(ctx context.Context, m manifests.Manifest, ring *keyring.Keyring, peer string) error {
	o, err := newOperator(m, ring, m.Rendezvous.URLs)
	if err != nil {
		return err
	}
	defer o.Close()
	// The others may be electing, and etcd changes no member for seconds after that.
	for start := time.Now(); ; time.Sleep(time.Second) {
		err := o.Rejoin(ctx, protocol.RejoinRequest{PeerURL: peer})
		if err == nil {
			return nil
		}
		if protocol.CodeOf(err) != protocol.CodeRetry || ctx.Err() != nil || time.Since(start) > 30*time.Second {
			return fmt.Errorf("asking the other members, at rendezvous.urls, to take this one back: %w", err)
		}
	}
}
