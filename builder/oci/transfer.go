package oci

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
)

const defaultParallel = 6

// Transfer copies, and counts over all its copies. The zero value is ready.
type Transfer struct {
	// Parallel is how many blobs move at once.
	Parallel int
	// Progress, if not nil, is called often, and never twice at once.
	Progress func(Stats)

	mu    sync.Mutex
	stats Stats
}

// Stats are in bytes.
type Stats struct {
	Total int64 `json:"total"`
	Moved int64 `json:"moved"`
	// Skipped is what the other side had already.
	Skipped int64 `json:"skipped"`
}

func (s Stats) String() string {
	const mib = 1 << 20
	return fmt.Sprintf("%.1f of %.1f MiB moved, %.1f MiB already there", float64(s.Moved)/mib, float64(s.Total)/mib, float64(s.Skipped)/mib)
}

// Stats says how far the copies have come.
func (t *Transfer) Stats() Stats {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stats
}

func (t *Transfer) count(field *int64, n int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	*field += n
	if t.Progress != nil {
		t.Progress(t.stats)
	}
}

// Copy copies root and all that it leads to. Blobs go before the manifests that
// name them and tags go last, so a copy that is cut short leaves every tag as it was.
func (t *Transfer) Copy(ctx context.Context, src Source, dst Sink, root Document, tags ...string) error {
	docs, blobs, err := Walk(ctx, src, root)
	if err != nil {
		return err
	}
	if err := t.Blobs(ctx, src, dst, blobs); err != nil {
		return err
	}
	if err := putManifests(ctx, dst, docs); err != nil {
		return err
	}
	for _, tag := range tags {
		if err := dst.PutManifest(ctx, tag, root); err != nil {
			return err
		}
	}
	return nil
}

func putManifests(ctx context.Context, dst Sink, docs []Document) error {
	for _, doc := range docs {
		if err := dst.PutManifest(ctx, doc.Digest().String(), doc); err != nil {
			return err
		}
	}
	return nil
}

// Blobs copies those that dst lacks. src is not asked for the others.
func (t *Transfer) Blobs(ctx context.Context, src Source, dst BlobSink, blobs []v1.Descriptor) error {
	var distinct []v1.Descriptor
	seen := map[digest.Digest]bool{}
	for _, d := range blobs {
		if err := check(d); err != nil {
			return err
		}
		if !seen[d.Digest] {
			seen[d.Digest], distinct = true, append(distinct, d)
			t.count(&t.stats.Total, d.Size)
		}
	}
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(cmp.Or(t.Parallel, defaultParallel))
	for _, d := range distinct {
		if running.Err() != nil {
			break
		}
		group.Go(func() error { return t.blob(running, src, dst, d) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

func (t *Transfer) blob(ctx context.Context, src Source, dst BlobSink, d v1.Descriptor) error {
	if there, err := dst.Has(ctx, d); err != nil {
		return err
	} else if there {
		t.count(&t.stats.Skipped, d.Size)
		return nil
	}
	var counted int64
	return dst.PutBlob(ctx, d, func() (io.ReadCloser, error) {
		r, err := Open(ctx, src, d)
		if err != nil {
			return nil, err
		}
		return &countingReader{ReadCloser: r, transfer: t, counted: &counted}, nil
	})
}

// countingReader counts a byte once, however often its blob is retried.
type countingReader struct {
	io.ReadCloser
	transfer *Transfer
	read     int64
	counted  *int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	r.read += int64(n)
	r.transfer.mu.Lock()
	fresh := max(r.read-*r.counted, 0)
	*r.counted += fresh
	r.transfer.mu.Unlock()
	r.transfer.count(&r.transfer.stats.Moved, fresh)
	return n, err
}
