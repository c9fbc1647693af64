package cache

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"io"
	"sync"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/layers/tree"
)

// packIndex says where each entry's bytes lie in one blob. It is kept as gob,
// because JSON would alter a name that is not UTF-8.
type packIndex struct {
	Pack    blobRef
	Entries []tree.Entry
	Offsets []int64
}

// Entries is Memo for a step that makes many files. Their bytes go into one
// blob, so recalling them costs one small read however many there are. Content
// from the store, which is safe for concurrent use, is written only once; any
// other content is copied in.
func (c *Cache) Entries(ctx context.Context, key string, produce func(tree.Store) ([]tree.Entry, error)) ([]tree.Entry, error) {
	return once(ctx, c, "entries "+key, c.openPack, func() ([]byte, error) {
		var index packIndex
		pack, err := c.write(func(w *blobWriter) (err error) {
			p := &packer{w: w, offsets: map[lock.Digest]int64{}, buf: make([]byte, 128<<10)}
			if index.Entries, err = produce(p.store); err != nil {
				return err
			}
			index.Offsets, err = p.locate(index.Entries)
			return err
		})
		if err != nil {
			return nil, err
		}
		index.Pack = blobRef{pack.SHA256, pack.Size}
		var b bytes.Buffer
		err = gob.NewEncoder(&b).Encode(index)
		return b.Bytes(), err
	})
}

func (c *Cache) openPack(b []byte) ([]tree.Entry, bool) {
	var index packIndex
	if gob.NewDecoder(bytes.NewReader(b)).Decode(&index) != nil {
		return nil, false
	}
	if _, ok := c.follow(index.Pack); !ok {
		return nil, false
	}
	pack := c.blobPath(index.Pack.SHA256)
	for i, e := range index.Entries {
		if e.Kind == tree.File || e.Kind == tree.Hardlink {
			index.Entries[i].Content = section(pack, index.Offsets[i], e.Content.Size, e.Content.SHA256)
		}
	}
	return index.Entries, true
}

type packer struct {
	mu      sync.Mutex
	w       *blobWriter
	buf     []byte
	offsets map[lock.Digest]int64
}

func (p *packer) store(r io.Reader) (tree.Content, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	offset, h := p.w.size, sha256.New()
	size, err := io.CopyBuffer(io.MultiWriter(p.w, h), r, p.buf)
	if err == nil {
		err = p.w.buf.Flush()
	}
	if err != nil {
		return tree.Content{}, err
	}
	sum := lock.Digest(h.Sum(nil))
	p.offsets[sum] = offset
	return section(p.w.file.Name(), offset, size, sum), nil
}

func (p *packer) locate(entries []tree.Entry) ([]int64, error) {
	offsets := make([]int64, len(entries))
	for i, e := range entries {
		if _, ok := p.offsets[e.Content.SHA256]; !ok && e.Content.Size > 0 {
			err := Consume(e.Content, func(r io.Reader) error {
				_, err := p.store(r)
				return err
			})
			if err != nil {
				return nil, err
			}
		}
		offsets[i] = p.offsets[e.Content.SHA256]
	}
	return offsets, nil
}
