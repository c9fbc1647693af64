package cache

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/builder/lock"
)

// Scrub reads every blob, and so drops all that are damaged.
func (c *Cache) Scrub(ctx context.Context) error {
	blobs, err := os.ReadDir(filepath.Join(c.dir, "blobs"))
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, blob := range blobs {
		digest, err := lock.ParseDigest(blob.Name())
		content, info := c.peek(digest)
		if err != nil || info == nil {
			continue
		}
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := Consume(content, func(io.Reader) error { return nil }); !errors.Is(err, ErrDamaged) {
				return err
			}
			return nil
		})
	}
	return group.Wait()
}
