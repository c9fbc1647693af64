package hosted

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous"
	"github.com/kiln/kiln/bootstrap/rendezvous/store"
	"github.com/kiln/kiln/manifests"
)

// service is what listens on the rendezvous' port.
type service struct {
	// whole is false for one that serves only the hand-over, though the machine has the keys.
	whole  bool
	etcd   *store.Etcd
	cancel func()
	done   chan struct{}
	err    error
}

// seat is zero unless it is a member that runs.
func (s *service) seat() uint64 {
	if s == nil || s.etcd == nil {
		return 0
	}
	return s.etcd.ID()
}

func (d *daemon) stop() {
	if s := d.service; s != nil {
		s.cancel()
		<-s.done
		if s.etcd != nil {
			s.etcd.Close()
		}
	}
	d.service = nil
}

// ensure has the port served as the record says. If that fails, it serves the hand-over, by which a restore can come.
func (d *daemon) ensure(ctx context.Context) (ended error) {
	d.changing.Lock()
	defer d.changing.Unlock()
	if d.pending() {
		d.stop()
		if err := d.folder.advance(); err != nil {
			return err
		}
		r, err := d.folder.read()
		if err != nil {
			return err
		}
		d.locked(func() { d.record = r })
	}
	if s := d.service; s != nil {
		select {
		case <-s.done:
			// The leader is asked before the store is tried again, which may have been removed.
			if d.stop(); errors.Is(s.err, store.ErrStopped) {
				s.err = errors.New("the store has stopped, as it does when its member is removed")
			}
			return errors.Join(s.err, d.serve(ctx, nil))
		default:
		}
	}
	_, r := d.state()
	if d.service != nil && (d.service.whole || r.Version == 0) {
		return nil
	}
	if r.Version == 0 {
		d.Log.Info("waiting for the keys, from kiln up or from the other control planes")
		return d.serve(ctx, nil)
	}
	options, err := d.open(r)
	if err != nil && d.service != nil {
		return err
	}
	d.stop()
	return errors.Join(err, d.serve(ctx, options))
}

// open starts the store, if the machine has a seat.
func (d *daemon) open(r record) (*rendezvous.Options, error) {
	ring, err := keyring.Load(d.folder.path(currentDir), manifests.Manifest{})
	if err != nil {
		return nil, err
	}
	o := &rendezvous.Options{State: ring, Store: d.relay, HandOver: d.handOver, Lease: cmp.Or(r.Lease, rendezvous.DefaultLease), Now: d.Now, Log: d.Log}
	if r.Manifest != nil {
		o.Manifest = *r.Manifest
	}
	if r.Member == nil {
		return o, nil
	}
	if _, err := os.Stat(ring.StoreDir()); err != nil && r.Member.Seats == nil {
		return nil, errors.New("this member's store is gone; the others give it a new one, if more than half of the members run")
	}
	keys, err := ring.Server()
	if err != nil {
		return nil, err
	}
	etcd, err := store.Open(store.Config{Dir: ring.StoreDir(), ID: r.Founding.ID(), PeerCA: keys.PeerCA, Now: time.Now(), Hosted: r.Member})
	if err != nil {
		return nil, err
	}
	if err := d.amend(func(r *record) { r.Member = &store.Hosted{Self: r.Member.Self} }); err != nil {
		etcd.Close()
		return nil, err
	}
	o.Store, o.Seats, o.Replace, o.Advertise = etcd, etcd, etcd.Replace, protocol.HostURL(r.Member.Self.Address)
	return o, nil
}

// serve takes no options for the hand-over alone.
func (d *daemon) serve(ctx context.Context, o *rendezvous.Options) error {
	listener, err := net.Listen("tcp", d.Listen)
	if err != nil {
		if o != nil && o.Seats != nil {
			o.Seats.Close()
		}
		return err
	}
	s := &service{whole: o != nil, done: make(chan struct{})}
	ctx, s.cancel = context.WithCancel(ctx)
	if d.service = s; o != nil {
		s.etcd, o.Listener = o.Seats, listener
	}
	go func() {
		defer close(s.done)
		defer listener.Close()
		if o == nil {
			s.err = rendezvous.ServeHandOver(ctx, listener, d.handOver)
		} else {
			s.err = rendezvous.Serve(ctx, *o)
		}
	}()
	return nil
}

// relay is the store of a control plane that has no seat. It never leads, and follows whoever last answered.
type relay struct {
	mu      sync.Mutex
	leader  string
	changed chan struct{}
}

func newRelay() *relay { return &relay{changed: make(chan struct{}, 1)} }

func (r *relay) follow(leader string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leader = leader
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

// Lead implements store.Store.
func (r *relay) Lead(ctx context.Context, _ string, follow func(string)) (store.Term, error) {
	for {
		r.mu.Lock()
		leader := r.leader
		r.mu.Unlock()
		follow(leader)
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-r.changed:
		}
	}
}
