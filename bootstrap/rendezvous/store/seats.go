package store

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// Hosted is the place of a member on a control plane. Unlike Config.Peers, the members can change.
type Hosted struct {
	Self protocol.Seat
	// Seats are all the members, for the first start: of a new store, or with Join of one that runs.
	Seats []protocol.Seat
	Join  bool
}

func peerURL(a netip.Addr) url.URL {
	return url.URL{Scheme: "https", Host: netip.AddrPortFrom(a, protocol.PeerPort).String()}
}

func (h Hosted) configure(c Config, config *embed.Config) error {
	self := peerURL(h.Self.Address)
	members := []string{h.Self.Key + "=" + self.String()}
	for _, seat := range h.Seats {
		if seat.Address != h.Self.Address {
			members = append(members, fmt.Sprintf("%s=%s", cmp.Or(seat.Key, seat.Address.String()), new(peerURL(seat.Address))))
		}
	}
	config.Name, config.AdvertisePeerUrls, config.InitialCluster = h.Self.Key, []url.URL{self}, strings.Join(members, ",")
	if h.Join {
		config.ClusterState = embed.ClusterStateFlagExisting
	}
	// The machine is shared with a control plane, which may keep it busy for a while.
	config.TickMs, config.ElectionMs, config.MaxLearners = 200, 2000, 2
	return c.listen(config, self)
}

// ID is that of this member's seat.
func (e *Etcd) ID() uint64 { return uint64(e.server.Server.MemberID()) }

// Seats are the members that a quorum knows of.
func (e *Etcd) Seats(ctx context.Context) ([]protocol.Seat, error) {
	list, err := e.client.MemberList(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing the store's members: %w", err)
	}
	return seatsOf(list.Members), nil
}

func seatsOf(members []*etcdserverpb.Member) (seats []protocol.Seat) {
	for _, m := range members {
		at, _ := netip.ParseAddrPort(strings.TrimPrefix(strings.Join(m.PeerURLs, ""), "https://")) // peerURL has made it.
		seats = append(seats, protocol.Seat{Key: m.Name, Address: at.Addr(), ID: m.ID, Learner: m.IsLearner})
	}
	return seats
}

// AddSeat adds a learner, which does not count for the quorum, and returns all the seats.
func (e *Etcd) AddSeat(ctx context.Context, a netip.Addr) ([]protocol.Seat, error) {
	added, err := e.client.MemberAddAsLearner(ctx, []string{new(peerURL(a)).String()})
	if err != nil {
		return nil, err
	}
	return seatsOf(added.Members), nil
}

// Promote gives a learner its vote. etcd refuses until it has caught up.
func (e *Etcd) Promote(ctx context.Context, id uint64) error {
	_, err := e.client.MemberPromote(ctx, id)
	return err
}

// RemoveSeat takes a member out. etcd refuses if the others would have no quorum.
func (e *Etcd) RemoveSeat(ctx context.Context, id uint64) error {
	_, err := e.client.MemberRemove(ctx, id)
	return err
}
