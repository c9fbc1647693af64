package etcdadmin

import (
	"context"
	"errors"
	"slices"
	"strconv"
)

// Admit makes m, which has no data and is not running, a member, and returns the
// initial cluster that it must start with. It first removes the members that are lost.
func (c Client) Admit(ctx context.Context, m Member, lost func(peerURL string) bool) (initial string, err error) {
	members, at, err := c.find(ctx, m.PeerURL)
	if err != nil {
		return "", err
	}
	// One that has published its URLs has run, and its votes and log were on a disk that is gone.
	seated := at >= 0 && len(members[at].ClientURLs) == 0
	all := []Member{m}
	for i, other := range members {
		switch {
		case i == at && seated:
		case i == at, !slices.ContainsFunc(other.PeerURLs, func(url string) bool { return !lost(url) }):
			if err := c.Remove(ctx, other.PeerURLs[0]); err != nil {
				return "", err
			}
		default:
			// etcd matches members by their URLs. A name may be missing, or be m's too.
			for _, url := range other.PeerURLs {
				all = append(all, Member{strconv.FormatUint(other.ID, 16), url})
			}
		}
	}
	if !seated {
		// A learner has no vote, so one that never starts costs no quorum.
		_, err = c.run(ctx, c.Endpoints, "member", "add", m.Name, "--learner", "--peer-urls", m.PeerURL)
	}
	return initialCluster(all), err
}

// Promote gives the member at peerURL its vote, which etcd refuses until it has
// caught up. It succeeds once the member serves clients, which a new one does
// only some seconds after its own health check passes.
func (c Client) Promote(ctx context.Context, peerURL string) error {
	members, at, err := c.find(ctx, peerURL)
	if err != nil {
		return err
	}
	if at < 0 {
		return errors.New("etcd has no member at this machine's address; if that lasts, run kiln node remove and boot it again")
	}
	m := members[at]
	if m.IsLearner {
		if _, err := c.run(ctx, c.Endpoints, "member", "promote", strconv.FormatUint(m.ID, 16)); err != nil {
			return err
		}
	}
	if len(m.ClientURLs) == 0 || !c.healthy(ctx, m.ClientURLs[0]) {
		return errors.New("this machine's etcd member does not serve clients yet")
	}
	return nil
}
