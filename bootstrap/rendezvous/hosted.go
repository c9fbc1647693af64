package rendezvous

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/handover"
	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
	"github.com/kiln/kiln/bootstrap/rendezvous/hosting"
	"github.com/kiln/kiln/bootstrap/rendezvous/store"
	"github.com/kiln/kiln/manifests"
)

const (
	// seatTimeout bounds a change of the store's members, for which other control planes' calls wait.
	seatTimeout = 10 * time.Second
	// backupPrecedence is how long a scheduled backup waits for one that is under way.
	backupPrecedence = 15 * time.Minute
)

// host makes at most one change of the store's members. Control planes call every few seconds, so the members follow them with no loop here.
func (c nodeCall) host(r protocol.HostReport) (o protocol.HostOrders, err error) {
	if c.Seats == nil {
		return o, protocol.Errorf(protocol.CodeRetry, "the rendezvous is not hosted yet; kiln up moves it")
	}
	r.Backup.Name, r.Backup.Failure = line(r.Backup.Name, maxWord), line(r.Backup.Failure, maxError)
	c.seating.Lock()
	defer c.seating.Unlock()
	ctx, cancel := context.WithTimeout(c.ctx, seatTimeout)
	defer cancel()
	seats, err := c.Seats.Seats(ctx)
	if err != nil {
		return o, errNotLeading
	}
	var called formation.Called
	if err := c.do(func(s *formation.State, now time.Time) (err error) {
		relay := c.ledger.relay
		called, err = s.Hosts().Call(now, c.key, r, seats, relay != nil && now.Sub(relay.began) < backupPrecedence)
		o.Formed = s.View().Formed()
		return err
	}); err != nil {
		return o, err
	}
	o.Leader, o.Lease, o.Address, o.Backup = c.Advertise, c.Lease, called.Address, called.Backup

	switch {
	case called.Remove != 0:
		err = c.Seats.RemoveSeat(ctx, called.Remove)
	case called.Promote != 0:
		err = c.Seats.Promote(ctx, called.Promote)
	case called.Add:
		o.Join, err = c.Seats.AddSeat(ctx, called.Address)
	}
	if err != nil {
		// etcd refuses for some seconds after any member has come or gone.
		c.Log.Info("the members cannot change yet", "node", c.name, "cause", err)
	} else if called.Step != (hosting.Step{}) {
		c.record("members", c.name, "added: %t, promoted: %x, removed: %x", called.Add, called.Promote, called.Remove)
	}
	// One that is leaving gets only what it has already.
	if o.Join == nil && (called.Seated || r.Relaying || called.Leaving && r.Running == 0) {
		return o, nil
	}
	c.record("secrets", c.name, "the rendezvous' keys")
	o.Keys, err = c.exportKeys()
	return o, err
}

// exportKeys gives keys that render the newest credentials. It reads the folder, since the goroutine that leads writes to State.
func (c *call) exportKeys() ([]byte, error) {
	all, err := operatorCall{c}.credentials(protocol.Empty{})
	if err != nil {
		return nil, err
	}
	ring, err := keyring.Load(c.State.Dir, manifests.Manifest{})
	if err == nil && ring.Generation() < all.Generation {
		err = ring.SetRenderKey(c.keys.RenderKey(all.Generation))
	}
	if err != nil {
		return nil, err
	}
	return ring.ExportServer()
}

func (c operatorCall) move(r protocol.MoveRequest) (m protocol.Move, err error) {
	if c.name != keyring.OwnerName {
		return m, protocol.Refusef("only a state folder with the server's keys can move the rendezvous")
	}
	// Not c.do, which a place that has been left refuses.
	if err := c.ledger.do(c.ctx, func(s *formation.State, _ time.Time) error {
		m = s.Hosts().Move(r, s.View().Formed())
		return nil
	}); err != nil || m.ID == "" || r.DryRun {
		return m, err
	}
	if m.Records, err = c.ledger.records(c.ctx); err != nil {
		return m, err
	}
	return m, hosting.Arrive(m.Records)
}

// records returns all that the store holds.
func (l *ledger) records(ctx context.Context) (records map[string][]byte, err error) {
	loaded := make(chan struct{})
	select {
	case l.reads <- func(term store.Term) { records, err = term.Load(ctx); close(loaded) }:
		<-loaded
		return records, err
	case <-l.ended:
		return nil, errNotLeading
	}
}

// withHandOver gives the connections that ask for it to a hand-over, if there is one.
func withHandOver(h *handover.Server, config *tls.Config, handler http.Handler) http.Handler {
	if h == nil {
		return handler
	}
	usual := config.GetConfigForClient
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if hello.ServerName == handover.ServerName {
			return h.TLS, nil
		}
		return usual(hello)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A second ClientHello may name another server than the first, by which the configuration was chosen.
		if r.TLS.ServerName == handover.ServerName && h.TLS.VerifyConnection(*r.TLS) == nil {
			h.ServeHTTP(w, r)
		} else {
			handler.ServeHTTP(w, r)
		}
	})
}

// ServeHandOver is for a control plane that can serve nothing else. It runs until ctx ends.
func ServeHandOver(ctx context.Context, l net.Listener, h *handover.Server) error {
	return serveHTTP(ctx, l, h.TLS.Clone(), nil, h)
}

// SeedOf is for records that are ready to be served: those of a move, or of another RestorePlan.
func SeedOf(records map[string][]byte) RestorePlan { return RestorePlan{records: records} }

// Records are those that the plan fills a store with.
func (p RestorePlan) Records() map[string][]byte { return p.records }

// Hosts returns the manifest in the records, and the check of whether a machine's credential still works.
func (p RestorePlan) Hosts(now time.Time) (manifests.Manifest, func(time.Time, protocol.Hello) error, error) {
	s, err := formation.Load(now, p.records, time.Minute)
	if err != nil {
		return manifests.Manifest{}, nil, err
	}
	return s.Hosts().Manifest(), s.Hosts().Admits, nil
}

// NoteFormed does in the folder of a member that does not lead what the leader has done in its own.
func NoteFormed(dir string) error {
	ring, err := keyring.Load(dir, manifests.Manifest{})
	if err != nil {
		return err
	}
	return cmp.Or(ring.MarkFormed(), removeSeed(dir, seedSnapshot))
}

// DropStaleImage is for the folder of a member that does not lead. It may have led when an upgrade's image came, and then rebooted.
func DropStaleImage(dir string, now time.Time) error {
	dir = filepath.Join(dir, imageFolder)
	if info, err := os.Stat(dir); err == nil && now.Sub(info.ModTime()) > protocol.MaxPatience {
		return os.RemoveAll(dir)
	}
	return nil
}
