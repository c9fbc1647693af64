package slot

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/osimage"
)

// ErrRefused is wrapped when an image is not for this machine, however often it is tried.
var ErrRefused = errors.New("the node refuses the image")

func refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrRefused, fmt.Errorf(format, args...))
}

const (
	parallel = 4
	// syncEvery keeps a long flush from stalling etcd on the same disk.
	syncEvery = 16 * osimage.MiB
)

// Stage puts an image into the idle slot, where it does not boot until Arm. It checks the signature
// and the fit first, and carries on from where an earlier call broke off. progress may be nil.
func (m *Machine) Stage(ctx context.Context, image protocol.Image, from Sources, progress func(done, total int64)) error {
	sources, err := from.of(image)
	if err != nil {
		return err
	}
	return m.stage(ctx, image, sources, progress)
}

func (m *Machine) stage(ctx context.Context, image protocol.Image, sources []source, progress func(done, total int64)) error {
	return m.with(true, func(v view) (err error) {
		build, ok := image.Build(m.arch)
		switch {
		case !ok:
			return refuse("it has no build for %s", m.arch)
		case build.RootHash == v.Running:
			return refuse("the node runs it already")
		case build.RootHash == v.Idle && v.IdleState != protocol.IdleFailed:
			return nil
		case v.OnTrial:
			return errOnTrial
		}
		im, err := m.find(ctx, image, sources)
		if err != nil {
			return err
		}
		if im.RootHash != build.RootHash {
			return refuse("its root hash is %.12s, and not %.12s as the upgrade says", im.RootHash, build.RootHash)
		}
		if err := v.checkFit(im.Config); err != nil {
			return err
		}
		w := &writer{image: im, progress: progress}
		kernel, err := w.fetchKernel(ctx)
		if err != nil {
			return err
		}
		if err := m.checkKernel(kernel, im.Boot()); err != nil {
			return err
		}
		return m.write(ctx, v, w, kernel)
	})
}

// write leaves the slot without a kernel image for as long as it is not whole.
func (m *Machine) write(ctx context.Context, v view, w *writer, kernel []byte) error {
	for _, k := range v.others {
		if err := v.kernels().Remove(k.name); err != nil {
			return err
		}
	}
	boot := w.image.Boot()
	if w.resume = v.idle().record().Image == w.image.RootHash; !w.resume {
		if err := errors.Join(detachAll(), v.vacate()); err != nil {
			return err
		}
		if err := v.idle().save(record{Image: w.image.RootHash}); err != nil {
			return err
		}
	}
	// A running root that cannot be read only means that more is fetched.
	_ = artifact.AddChunks(ctx, &w.local, io.NewSectionReader(v.running().root, 0, m.running.RootSize))
	idle := v.idle()
	if err := w.copy(ctx, artifact.Root, idle.root); err != nil {
		return err
	}
	if err := w.copy(ctx, artifact.Verity, idle.verity); err != nil {
		return err
	}
	if err := idle.verify(ctx, boot); err != nil {
		return err
	}
	if err := v.label(boot.RootHash); err != nil {
		return err
	}
	name := osimage.Entry{Generation: v.nextGeneration(), Root: boot.RootHash.Prefix(), Standing: osimage.Staged}.String()
	if err := v.kernels().Add(name, kernel); err != nil {
		return err
	}
	if stored, err := v.kernels().Read(name); err != nil || !bytes.Equal(stored, kernel) {
		return errors.Join(errors.New("the kernel image does not read back as it was written; the disk may be failing"), err, v.kernels().Remove(name))
	}
	return nil
}

// verify reads the slot back.
func (s slot) verify(ctx context.Context, boot osimage.Boot) error {
	hash, tree, err := osimage.HashRoot(ctx, io.NewSectionReader(s.root, 0, boot.RootSize))
	if err != nil {
		return err
	}
	stored := make([]byte, len(tree))
	if _, err := s.verity.ReadAt(stored, 0); err != nil {
		return err
	}
	if hash != boot.RootHash || !bytes.Equal(stored[osimage.BlockSize:], tree[osimage.BlockSize:]) {
		return errors.New("the slot does not read back with the image's root hash; the disk may be failing")
	}
	return nil
}

// writer takes each chunk from the nearest place that has it.
type writer struct {
	image artifact.Image
	// local has the chunks of the running root.
	local oci.Set
	// resume means that the slot may have chunks already.
	resume   bool
	progress func(done, total int64)

	mu   sync.Mutex
	done int64
}

func (w *writer) fetchKernel(ctx context.Context) ([]byte, error) {
	kernel, err := w.image.ReadFile(ctx, &oci.Transfer{Parallel: parallel}, artifact.Kernel)
	if err == nil {
		w.count(int64(len(kernel)))
	}
	return kernel, err
}

// count reports whether it is time to sync.
func (w *writer) count(n int64) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.done += n
	if files := w.image.Files; w.progress != nil {
		w.progress(w.done, files[artifact.Kernel].Size+files[artifact.Root].Size+files[artifact.Verity].Size)
	}
	return w.done/syncEvery != (w.done-n)/syncEvery
}

func (w *writer) copy(ctx context.Context, name string, to partition) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	var next int64
	for _, chunk := range w.image.Blobs(name) {
		if running.Err() != nil {
			break
		}
		at := next
		next += chunk.Size
		group.Go(func() error {
			if err := w.place(running, chunk, to, at); err != nil || !w.count(chunk.Size) {
				return err
			}
			return to.Sync()
		})
	}
	return errors.Join(cmp.Or(group.Wait(), ctx.Err()), to.Sync())
}

func (w *writer) place(ctx context.Context, chunk v1.Descriptor, to partition, at int64) error {
	if w.resume {
		if have, err := digest.FromReader(io.NewSectionReader(to, at, chunk.Size)); err == nil && have == chunk.Digest {
			return nil
		}
	}
	data, err := oci.Read(ctx, &w.local, chunk, chunk.Size)
	if err != nil {
		if data, err = oci.Read(ctx, w.image.Source, chunk, chunk.Size); err != nil {
			return err
		}
	}
	_, err = to.WriteAt(data, at)
	return err
}
