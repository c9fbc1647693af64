package etcdcare

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/etcdadmin"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// Shares of the quota, in percent.
const (
	// A database of this size is defragmented, if that frees worthwhile.
	large, worthwhile = 70, 10
	// With this much in use, history is dropped each time that it has grown by growth.
	nearlyFull, growth = 80, 5
)

// roomyUpTo is the size up to which the alarm is cleared. With less to spare it would be back at once.
func roomyUpTo(m protocol.EtcdMember) int64 { return m.Quota - min(m.Quota/5, 128<<20) }

func hasRoom(m protocol.EtcdMember) bool { return m.Quota == 0 || m.Size <= roomyUpTo(m) }

// onlyFull guards a disarming, which would clear the alarm of corruption too.
func onlyFull(m protocol.EtcdMember) bool { return m.Full() && len(m.Alarms) == 1 }

// tender makes room.
type tender struct {
	etcd Etcd
	self etcdadmin.Voter
	// busy is true while a reboot, an upgrade, an apply or a removal may take a member down that looks healthy.
	busy func() bool

	// seen is the revision of the last pass, and squeezed the last at which a full etcd was defragmented.
	seen, squeezed int64
	// least is the fewest bytes in use since the last compaction.
	least int64
	// surveyed is when all members were last asked. Nothing is defragmented before rested.
	surveyed, rested time.Time
}

type member struct {
	etcdadmin.Voter
	protocol.EtcdMember
}

// tend is the leader's pass.
func (t *tender) tend(ctx context.Context, own etcdadmin.Status) error {
	before := t.seen
	t.seen, t.least = own.Revision, min(t.least, own.InUse)
	switch {
	case onlyFull(own.EtcdMember):
		return t.relieve(ctx, own)
	case len(own.Alarms) > 0:
		return nil
	case before != 0 && own.Percent(own.InUse) >= nearlyFull && own.Percent(own.InUse-t.least) >= growth:
		// The API server keeps five to ten minutes of history, which is too much now.
		t.least = own.InUse
		return t.etcd.Compact(ctx, before)
	case own.Percent(own.Size) < large && time.Since(t.surveyed) < control.Resync, time.Now().Before(t.rested), t.busy():
		return nil
	}
	t.surveyed = time.Now()
	members, err := t.survey(ctx)
	if err != nil {
		return nil // The member's own state tells of a lost quorum.
	}
	return t.defragment(ctx, false, t.busy, slices.DeleteFunc(members, func(m member) bool {
		return m.Percent(m.Size) < large || m.Percent(m.Size-m.InUse) < worthwhile
	}))
}

// relieve works on an etcd that is full. It goes by the revision, which each deletion moves,
// since etcd counts the bytes in use anew only after a write.
func (t *tender) relieve(ctx context.Context, own etcdadmin.Status) error {
	if own.Revision != t.squeezed && !time.Now().Before(t.rested) {
		members, err := t.survey(ctx)
		if members = slices.DeleteFunc(members, func(m member) bool { return hasRoom(m.EtcdMember) }); len(members) > 0 {
			// The API server has stopped compacting, since that takes a write.
			if err = t.etcd.Compact(ctx, own.Revision); err == nil {
				err = t.defragment(ctx, true, nil, members)
			}
		}
		if err != nil {
			return err
		}
		t.squeezed = own.Revision
	}
	return t.disarm(ctx)
}

// onRequest is the machine's step of kiln etcd defrag.
func (t *tender) onRequest(ctx context.Context, own etcdadmin.Status) error {
	full := onlyFull(own.EtcdMember)
	if full {
		if err := t.etcd.Compact(ctx, own.Revision); err != nil {
			return err
		}
	}
	if err := t.defragment(ctx, full, nil, []member{{t.self, own.EtcdMember}}); err != nil || !full {
		return err
	}
	return t.disarm(ctx)
}

// survey leaves out the members that do not answer. This machine's comes last, since it hands the lead on.
func (t *tender) survey(ctx context.Context) (members []member, err error) {
	voters, err := t.etcd.Voters(ctx)
	var own []member
	for _, v := range voters {
		switch s, err := t.etcd.Status(ctx, v.ClientURL); {
		case err != nil:
		case v.PeerURL == t.self.PeerURL:
			own = append(own, member{v, s.EtcdMember})
		default:
			members = append(members, member{v, s.EtcdMember})
		}
	}
	return append(members, own...), err
}

// defragment takes a member out only while all others are healthy. A full etcd has no writes to lose,
// and keeps its leader, since the next one's machine would begin the same work. It ends early for yield, if there is one.
func (t *tender) defragment(ctx context.Context, full bool, yield func() bool, members []member) error {
	var spent time.Duration
	// A database that stays full must not be busy with this all the time.
	defer func() { t.rested = time.Now().Add(5 * spent) }()
	var errs []error
	for _, m := range members {
		if !full {
			if err := t.etcd.StandDown(ctx, m.PeerURL); err != nil {
				return fmt.Errorf("the defragmentation waits: %w", err)
			}
		}
		// Asked last. A step that comes after this finds the member unhealthy, and waits.
		if yield != nil && yield() {
			break
		}
		slog.Info(fmt.Sprintf("defragmenting etcd's member at %s, which has %d MiB", m.ClientURL, m.Size>>20))
		began := time.Now()
		errs = append(errs, t.etcd.Defragment(ctx, m.ClientURL))
		spent += time.Since(began)
	}
	return errors.Join(errs...)
}

// disarm clears the alarm if every member that answers has room. One that comes back full raises it again.
func (t *tender) disarm(ctx context.Context) error {
	members, err := t.survey(ctx)
	if len(members) == 0 || slices.ContainsFunc(members, func(m member) bool { return !hasRoom(m.EtcdMember) || !onlyFull(m.EtcdMember) }) {
		return err
	}
	slog.Info("clearing etcd's alarm, since there is room")
	t.squeezed = 0
	return t.etcd.Disarm(ctx)
}
