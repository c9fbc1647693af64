package download

import (
	"context"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// BlobSource puts the file with a digest into the cache, checked, and returns it.
type BlobSource func(context.Context, lock.Digest) (tree.Content, error)

// Refusal says why a client that is Offline asks no server.
func (c *Client) Refusal() error {
	if c.From != nil {
		return manifests.Inputf("the lock does not pin it, and --from gives only what is pinned; make this change on a connected machine, and bundle it there")
	}
	return ErrOffline
}
