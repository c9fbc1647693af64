package containerd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
)

const (
	root = "/var/lib/containerd"
	// importing exists until the first import is safely on the disk.
	importing = "/var/lib/kiln/importing"
	// pinned keeps the kubelet's garbage collection off an image.
	pinned = "io.cri-containerd.pinned=pinned"
	// unfinished takes the place of pinned while an image lacks layers.
	unfinished = "kiln/unfinished=true"
	// largeLayer is the size from which a run of ctr costs less than sending it the layer.
	largeLayer = 8 << 20
)

// Prepare starts containerd and imports the baked images that it lacks and the machine needs.
func Prepare(ctx context.Context, image osimage.Contents, o protocol.DesiredState) error {
	if err := dropTornImport(ctx); err != nil {
		return err
	}
	var early sync.WaitGroup
	if host.Exists(importing) {
		early.Go(func() { placeEarly(ctx, Needed(image, o.Machine).Images) })
	}
	err := start(ctx, image, o)
	if early.Wait(); err != nil {
		return err
	}
	missing, err := lacking(ctx, Needed(image, o.Machine).Images)
	if err != nil {
		return err
	}
	if len(missing) > 0 {
		slog.Info("importing container images", "count", len(missing))
		if err := importBaked(ctx, missing); err != nil {
			return err
		}
	}
	return host.Remove(importing)
}

// importBaked imports images of the running OS image.
func importBaked(ctx context.Context, images []osimage.Container) error {
	if err := checkLargeLayers(osimage.ImagesDir, images); err != nil {
		return err
	}
	var toRelease []string
	var ahead sync.WaitGroup
	ahead.Go(func() {
		var err error
		if toRelease, err = unpackAhead(ctx, images); err != nil && ctx.Err() == nil {
			slog.Warn("leaving the layers for containerd to unpack: " + err.Error())
		}
	})
	err := storeImages(ctx, osimage.ImagesDir, images)
	if ahead.Wait(); err == nil {
		err = unpackImages(ctx, osimage.ImagesDir, images)
	}
	return errors.Join(err, release(context.WithoutCancel(ctx), toRelease), host.SyncFilesystem(root))
}

// dropTornImport starts over after a first import that was cut short: after a
// power cut containerd would trust unpacked files that never reached the disk.
func dropTornImport(ctx context.Context) error {
	if host.Exists(importing) {
		if err := Stop(ctx); err != nil {
			return err
		}
		return empty(root)
	}
	if host.Exists(root + "/io.containerd.metadata.v1.bolt") {
		return nil
	}
	_, err := host.WriteFile(importing, nil, 0o600)
	return err
}

func lacking(ctx context.Context, images []osimage.Container) ([]osimage.Container, error) {
	list, err := host.Command{Args: []string{"ctr", "-n", "k8s.io", "images", "list"}}.Output(ctx)
	return missingImages(images, string(list)), err
}

func missingImages(images []osimage.Container, ctrList string) []osimage.Container {
	held := map[string]string{}
	for line := range strings.Lines(ctrList) {
		// REF TYPE DIGEST ... LABELS
		if f := strings.Fields(line); len(f) > 3 && strings.Contains(f[len(f)-1], pinned) {
			held[f[0]] = f[2]
		}
	}
	return slices.DeleteFunc(slices.Clone(images), func(i osimage.Container) bool { return held[i.Ref] == i.Digest })
}

// storeImages keeps large layers out of ctr's archive, where each byte would be
// hashed twice and copied many times on its way to the store. They have been checked.
func storeImages(ctx context.Context, dir string, images []osimage.Container) error {
	// The manifests go first, since containerd collects a layer that nothing names.
	large, err := importUpTo(ctx, dir, images, largeLayer, "--no-unpack", "--label", unfinished)
	if err != nil {
		return err
	}
	for _, layer := range large {
		if err := adopt(ctx, layer); err != nil {
			return fmt.Errorf("storing the layer %s: %w", layer.Digest, err)
		}
	}
	return nil
}

// unpackImages finishes and pins images that have been stored.
func unpackImages(ctx context.Context, dir string, images []osimage.Container) error {
	// Only a first import can start over after a power cut.
	_, err := importUpTo(ctx, dir, images, 0, "--label", pinned, "--sync-fs="+strconv.FormatBool(!host.Exists(importing)))
	return err
}

func importUpTo(ctx context.Context, dir string, images []osimage.Container, limit int64, flags ...string) ([]osimage.Layer, error) {
	r, w := io.Pipe()
	left := make(chan []osimage.Layer, 1)
	go func() {
		layers, err := osimage.ExportUpTo(w, dir, images, limit)
		w.CloseWithError(err)
		left <- layers
	}()
	args := slices.Concat([]string{"ctr", "-n", "k8s.io", "images", "import", "--local"}, flags, []string{"-"})
	_, err := host.Command{Args: args, Stdin: r}.Output(ctx)
	r.Close()
	return <-left, err
}

// adopt puts a layer among containerd's blobs and has containerd record it. For
// a blob that it finds there, containerd reads none of ctr's input.
func adopt(ctx context.Context, layer osimage.Layer) error {
	f, err := place(root, layer)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = host.Command{Stdin: f, Args: []string{
		"ctr", "-n", "k8s.io", "content", "ingest",
		"--expected-digest", layer.Digest, "--expected-size", strconv.FormatInt(layer.Size, 10), "kiln-" + layer.Digest,
	}}.Output(ctx)
	return err
}

// placeEarly copies the large layers while containerd starts. adopt reports what fails here.
func placeEarly(ctx context.Context, images []osimage.Container) {
	layers, _ := largeLayers(osimage.ImagesDir, images)
	for _, layer := range layers {
		if ctx.Err() != nil {
			return
		}
		if f, err := place(root, layer); err == nil {
			f.Close()
		}
	}
}

// place opens a layer's blob below containerd's root, which it first writes if need be.
func place(root string, layer osimage.Layer) (*os.File, error) {
	name, err := osimage.BlobName(layer.Digest)
	if err != nil {
		return nil, err
	}
	blob := filepath.Join(root, "io.containerd.content.v1.content", name)
	if f, err := os.Open(blob); err == nil {
		return f, nil
	}
	scratch := filepath.Join(root, "kiln-layer")
	defer os.Remove(scratch)
	f, err := join(scratch, layer)
	// Should the store be elsewhere, or lose the link, ctr sends the file.
	if err == nil && os.MkdirAll(filepath.Dir(blob), 0o755) == nil {
		_ = os.Link(scratch, blob)
	}
	return f, err
}

// join writes a layer to the disk as one file, and opens that.
func join(path string, layer osimage.Layer) (*os.File, error) {
	// One that a crash has left may be a link to a blob.
	if err := errors.Join(os.RemoveAll(path), os.MkdirAll(filepath.Dir(path), 0o711)); err != nil {
		return nil, err
	}
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return nil, err
	}
	defer to.Close()
	var size int64
	for _, part := range layer.Parts {
		n, err := appendFile(to, part)
		if err != nil {
			return nil, err
		}
		size += n
	}
	if size != layer.Size {
		return nil, fmt.Errorf("its parts have %d bytes and not %d", size, layer.Size)
	}
	if err := to.Sync(); err != nil {
		return nil, err
	}
	return os.Open(path)
}

// appendFile copies within the kernel, which io.Copy does not between file systems.
func appendFile(to *os.File, path string) (size int64, err error) {
	from, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer from.Close()
	for {
		switch n, err := unix.Sendfile(int(to.Fd()), int(from.Fd()), nil, 1<<30); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return size, fmt.Errorf("copying %s: %w", path, err)
		case n == 0:
			return size, nil
		default:
			size += int64(n)
		}
	}
}
