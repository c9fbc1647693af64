// Package etcdadmin changes the members of the cluster's etcd, and takes and
// restores its snapshots, with the image's own etcdctl and etcdutl.
package etcdadmin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

// Client reaches an etcd.
type Client struct {
	// Endpoints are client URLs.
	Endpoints []string
	// CA, Certificate and Key are paths.
	CA, Certificate, Key string
}

// Member is one that is to be, or is.
type Member struct{ Name, PeerURL string }

type listed struct {
	ID         uint64   `json:"ID"`
	PeerURLs   []string `json:"peerURLs"`
	ClientURLs []string `json:"clientURLs"`
	IsLearner  bool     `json:"isLearner"`
}

func (c Client) run(ctx context.Context, endpoints []string, args ...string) ([]byte, error) {
	return host.Command{Args: append([]string{
		"etcdctl", "--endpoints", strings.Join(endpoints, ","), "--dial-timeout", "5s", "--cacert", c.CA, "--cert", c.Certificate, "--key", c.Key,
	}, args...)}.Output(ctx)
}

// health fails unless the member is part of a quorum, and its data is sound. Unlike etcdctl's
// own check it passes an etcd that is full, which must still be backed up and restarted.
func (c Client) health(ctx context.Context, endpoint string) error {
	_, err := c.run(ctx, []string{endpoint}, "get", "health")
	return err
}

func (c Client) healthy(ctx context.Context, endpoint string) bool {
	return c.health(ctx, endpoint) == nil
}

// find returns all members, and the index of the one at peerURL or -1. It needs a quorum.
func (c Client) find(ctx context.Context, peerURL string) ([]listed, int, error) {
	out, err := c.run(ctx, c.Endpoints, "member", "list", "--write-out", "json")
	if err != nil {
		return nil, 0, err
	}
	var list struct {
		Members []listed `json:"members"`
	}
	if err := json.Unmarshal(out, &list); err != nil {
		return nil, 0, fmt.Errorf("reading etcd's members: %w", err)
	}
	for _, m := range list.Members {
		if len(m.PeerURLs) == 0 {
			return nil, 0, fmt.Errorf("reading etcd's members: %x has no peer URL", m.ID)
		}
	}
	return list.Members, slices.IndexFunc(list.Members, func(m listed) bool { return slices.Contains(m.PeerURLs, peerURL) }), nil
}

// Remove takes out the member at peerURL, if there is one and the others that are healthy make a quorum.
func (c Client) Remove(ctx context.Context, peerURL string) error {
	members, at, err := c.find(ctx, peerURL)
	if err != nil || at < 0 {
		return err
	}
	voters, healthy := 0, 0
	for i, m := range members {
		if i == at || m.IsLearner {
			continue
		}
		if voters++; len(m.ClientURLs) > 0 && c.healthy(ctx, m.ClientURLs[0]) {
			healthy++
		}
	}
	if 2*healthy <= voters {
		return fmt.Errorf("%d of etcd's other %d members are healthy, which would be no quorum", healthy, voters)
	}
	_, err = c.run(ctx, c.Endpoints, "member", "remove", strconv.FormatUint(members[at].ID, 16))
	return err
}

func initialCluster(members []Member) string {
	var pairs []string
	for _, m := range members {
		pairs = append(pairs, m.Name+"="+m.PeerURL)
	}
	return strings.Join(pairs, ",")
}

// Snapshot saves one from the first member that is healthy, since one that is cut off would give old data.
func (c Client) Snapshot(ctx context.Context, path string) error {
	cause := errors.New("it has none")
	for _, endpoint := range c.Endpoints {
		if cause = c.health(ctx, endpoint); cause == nil {
			_, err := c.run(ctx, []string{endpoint}, "snapshot", "save", path)
			return err
		}
	}
	return fmt.Errorf("no member of etcd is healthy: %w", cause)
}

// Restore makes dir, which must hold no member, the data of self in a new
// etcd of those members. token must be new, so that the old members are strangers to it.
func Restore(ctx context.Context, snapshot, dir, token string, self Member, members []Member) error {
	// Inside, since dir may be a file system of its own.
	next := dir + "/restoring"
	if err := os.RemoveAll(next); err != nil {
		return err
	}
	// Clients have seen revisions after the snapshot's. Passing those, and
	// calling all before compacted, makes each of them list afresh.
	if err := host.Run(ctx, "etcdutl", "snapshot", "restore", snapshot, "--data-dir", next, "--bump-revision", "1000000000", "--mark-compacted",
		"--name", self.Name, "--initial-advertise-peer-urls", self.PeerURL, "--initial-cluster", initialCluster(members), "--initial-cluster-token", token); err != nil {
		return err
	}
	if err := errors.Join(host.Flush(next), os.Chmod(dir, 0o700)); err != nil {
		return err
	}
	if err := os.Rename(next+"/member", dir+"/member"); err != nil {
		return err
	}
	return errors.Join(os.Remove(next), host.Flush(dir))
}
