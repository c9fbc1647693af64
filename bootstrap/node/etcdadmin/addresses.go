package etcdadmin

import (
	"context"
	"net/netip"
	"slices"
	"strings"
)

// Addresses lists those of the members, in order. It needs a quorum.
func (c Client) Addresses(ctx context.Context) (all []netip.Addr, err error) {
	members, _, err := c.find(ctx, "")
	for _, m := range members {
		if peer, err := netip.ParseAddrPort(strings.TrimPrefix(m.PeerURLs[0], "https://")); err == nil {
			all = append(all, peer.Addr())
		}
	}
	slices.SortFunc(all, netip.Addr.Compare)
	return all, err
}
