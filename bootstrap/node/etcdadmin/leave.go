package etcdadmin

import (
	"context"
	"fmt"
	"strconv"
)

// StandDown readies the member at peerURL for a restart. It fails unless all
// others are healthy, and has one of them lead, so that no election is needed.
func (c Client) StandDown(ctx context.Context, peerURL string) error {
	members, at, err := c.find(ctx, peerURL)
	if err != nil || at < 0 {
		return err
	}
	var heir *listed
	for i, m := range members {
		if i == at || m.IsLearner {
			continue
		}
		if heir = &m; len(m.ClientURLs) == 0 || !c.healthy(ctx, m.ClientURLs[0]) {
			return fmt.Errorf("etcd's member at %v is not healthy", m.PeerURLs)
		}
	}
	if heir == nil {
		return nil
	}
	status, err := c.Status(ctx, heir.ClientURLs[0])
	if err == nil && status.leader == members[at].ID {
		_, err = c.run(ctx, members[at].ClientURLs, "move-leader", strconv.FormatUint(heir.ID, 16))
	}
	return err
}
