package store

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/manifests"
)

// Config chooses a store. With only Dir and ID it is embedded, has one member
// and opens no port.
type Config struct {
	Dir string
	// ID tells this rendezvous from others in an etcd that they share.
	ID string

	// Peers are the URLs of all embedded members, and Peer is this one's.
	Peer  string
	Peers []string
	// PeerCA signs the certificates by which the members know each other.
	PeerCA pki.Pair
	Now    time.Time
	// Rejoin, if set, is called when this member has no data. It must have a
	// running member call Replace.
	Rejoin func() error

	// Hosted, if set, takes the place of Peer and Peers.
	Hosted *Hosted

	// Endpoints are those of an etcd that exists already.
	Endpoints []string
	TLS       *tls.Config
}

// Open starts or connects to the store. It does not wait for a quorum.
func Open(c Config) (*Etcd, error) {
	if err := c.Check(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("making the store's folder: %w", err)
	}
	lock := flock.New(filepath.Join(c.Dir, "lock"))
	if free, err := lock.TryLock(); err != nil {
		return nil, fmt.Errorf("locking the store: %w", err)
	} else if !free {
		return nil, fmt.Errorf("another kiln serve is using %s; stop it first", c.Dir)
	}
	e := &Etcd{prefix: "/kiln/", peers: c.Peers, unlock: lock.Close}
	if err := e.open(c); err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

func (e *Etcd) open(c Config) (err error) {
	if err := c.checkLayout(); err != nil {
		return err
	}
	if len(c.Endpoints) == 0 {
		err = e.embed(c)
	} else {
		e.prefix += c.ID + "/"
		e.client, err = clientv3.New(clientv3.Config{
			Endpoints: c.Endpoints, TLS: c.TLS, Logger: zap.NewNop(), MaxCallSendMsgSize: maxRequest,
			DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 5 * time.Second,
		})
	}
	if err != nil {
		return err
	}
	return c.writeLayout()
}

// Close stops an embedded member.
func (e *Etcd) Close() {
	if e.client != nil {
		_ = e.client.Close()
	}
	if e.server != nil {
		e.stop()
	}
	_ = e.unlock()
}

// layout is noted on the first start. Were the flags to change unnoticed, two
// stores would serve one cluster.
type layout struct {
	Version  int      `json:"version"`
	Peer     string   `json:"peer,omitempty"`
	Peers    []string `json:"peers,omitempty"`
	External bool     `json:"external,omitempty"`
}

func (c Config) layout() layout {
	return layout{schema, c.Peer, slices.Sorted(slices.Values(c.Peers)), len(c.Endpoints) > 0}
}

func (c Config) layoutPath() string { return filepath.Join(c.Dir, "layout.json") }

func (l layout) String() string {
	switch {
	case l.External:
		return "with --etcd"
	case l.Peer != "":
		return fmt.Sprintf("with --peer %s --peers %s", l.Peer, strings.Join(l.Peers, ","))
	}
	return "with neither --peers nor --etcd"
}

func (c Config) checkLayout() error {
	data, err := os.ReadFile(c.layoutPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading the store: %w", err)
	}
	var first layout
	switch err := json.Unmarshal(data, &first); {
	case err != nil:
		return fmt.Errorf("%s is damaged (%w). It only notes the store's kind and members: delete that file, and start with the same --peer, --peers or --etcd as before", c.layoutPath(), err)
	case first.Version > schema:
		return fmt.Errorf("%w: %s is %d, and this Kiln reads %d; use the Kiln that wrote it", ErrSchema, c.layoutPath(), first.Version, schema)
	case first.String() != c.layout().String():
		return manifests.Inputf("this store was first served %s, and cannot change its kind or members; start it the same way, or if no machine has enrolled, delete %s", first, c.Dir)
	}
	return nil
}

func (c Config) writeLayout() error {
	data, err := json.Marshal(c.layout())
	if err != nil {
		return err
	}
	return renameio.WriteFile(c.layoutPath(), data, 0o600)
}
