package rendezvous

import (
	"crypto/rand"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
)

// relayPieces is how far the node may be ahead of the operator.
const relayPieces = 4

// relay passes one snapshot from a control plane to the operator. It is used inside events.
type relay struct {
	id, key string
	began   time.Time
	pieces  []protocol.Piece
	// next is the offset that the node is to send.
	next    int64
	failure string
	changed chan struct{}
}

func (r *relay) wake() {
	close(r.changed)
	r.changed = make(chan struct{})
}

var errNoRelay = protocol.Refusef("this backup has ended, because another began, it stood still, or the rendezvous restarted; run it again")

// mustOwn lets any operator of a hosted rendezvous pass: a cluster's administrator can read its control planes' disks.
func (c operatorCall) mustOwn() error {
	if c.name != keyring.OwnerName && c.Seats == nil {
		return protocol.Refusef("a backup holds the server's keys, so only a state folder that has them can take one")
	}
	return nil
}

func (c operatorCall) backup(r protocol.BackupRequest) (b protocol.Backup, err error) {
	if err := c.mustOwn(); err != nil {
		return b, err
	}
	l := c.ledger
	if err := c.do(func(s *formation.State, now time.Time) (err error) {
		if !r.DryRun {
			l.endRelay(s)
		}
		if b, err = s.Backups().Plan(); err != nil || r.DryRun {
			return err
		}
		b.ID = rand.Text()
		l.relay = &relay{id: b.ID, began: now, key: s.Backups().Ask(b.ID), changed: make(chan struct{})}
		return nil
	}); err != nil || r.DryRun {
		return b, err
	}
	if b.Records, err = l.records(c.ctx); err == nil && c.Seats != nil {
		b.Keys, err = c.exportKeys()
	}
	if err == nil {
		c.record("backup", b.Node, "%d records and a snapshot", len(b.Records))
	}
	return b, err
}

func (l *ledger) endRelay(s *formation.State) {
	if r := l.relay; r != nil {
		r.wake()
		s.Backups().End(r.next == 0)
	}
	l.relay = nil
}

// onRelay repeats try at each change of the relay until it is done, or a poll's time has passed.
func (c *call) onRelay(id string, try func(*formation.State, *relay) (done bool, err error)) (done bool, err error) {
	deadline := time.NewTimer(protocol.PollWait)
	defer deadline.Stop()
	for woken := true; woken && err == nil; {
		var changed <-chan struct{}
		if err = c.do(func(s *formation.State, _ time.Time) (err error) {
			r := c.ledger.relay
			if r == nil || r.id != id {
				return errNoRelay
			}
			done, err = try(s, r)
			changed = r.changed
			return err
		}); done || err != nil {
			break
		}
		woken, err = c.ledger.await(c.ctx, changed, deadline.C)
	}
	return done, err
}

func (c operatorCall) backupRead(want protocol.Piece) (p protocol.Piece, err error) {
	if err := c.mustOwn(); err != nil {
		return p, err
	}
	c.limits.refill(c.key)
	_, err = c.onRelay(want.ID, func(s *formation.State, r *relay) (bool, error) {
		had := len(r.pieces)
		if r.pieces = slices.DeleteFunc(r.pieces, func(p protocol.Piece) bool { return p.Offset < want.Offset }); len(r.pieces) < had {
			r.wake()
		}
		switch {
		case r.failure != "":
			return true, protocol.Refusef("the control plane took no snapshot: %s", r.failure)
		case want.Size != 0 && want.Offset == want.Size:
			c.ledger.endRelay(s)
			return true, nil
		case len(r.pieces) > 0:
			p = r.pieces[0]
		}
		return len(r.pieces) > 0, nil
	})
	return p, err
}

func (c nodeCall) snapshotPut(p protocol.Piece) (protocol.Empty, error) {
	taken, err := c.onRelay(p.ID, func(s *formation.State, r *relay) (bool, error) {
		switch {
		case r.key != c.key:
			return true, errNoRelay
		case p.Error != "":
			r.failure = line(p.Error, maxError)
			s.Backups().End(true)
		case p.Offset < r.next:
			return true, nil
		case p.Offset > r.next || len(p.Data) == 0 || len(p.Data) > protocol.PieceSize:
			return true, protocol.Invalidf("that is not the snapshot's next piece")
		case len(r.pieces) == relayPieces:
			return false, nil
		default:
			r.pieces, r.next = append(r.pieces, p), r.next+int64(len(p.Data))
			c.limits.refill(c.key)
		}
		r.wake()
		return true, nil
	})
	if !taken && err == nil {
		// The operator has gone. Ending it lets the node delete its copy.
		_, err = c.onRelay(p.ID, func(s *formation.State, _ *relay) (bool, error) {
			c.ledger.endRelay(s)
			return true, errNoRelay
		})
	}
	return protocol.Empty{}, err
}
