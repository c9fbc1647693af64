package early

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/builder/osimage"
)

// installerRetry outlasts a registry's restart: it gives up after about a minute.
var installerRetry = oci.Retry{Attempts: 8, Pause: 500 * time.Millisecond, Stall: time.Minute}

// remoteImage is a raw disk in a registry.
type remoteImage struct {
	artifact.Image
	say func(format string, args ...any)
}

// useRegistry verifies all that can be verified before a disk is touched.
func (in *installer) useRegistry(told osimage.Registry) error {
	ref, err := oci.ParseReference(told.Image)
	if err != nil || ref.Digest == "" {
		return fmt.Errorf("kiln.install.image must be REGISTRY/NAME@sha256:DIGEST, as kiln push prints it, and it is %q", told.Image)
	}
	var key *cosign.PublicKey
	if len(told.Key) > 0 {
		if key, err = cosign.ParsePublicKey(told.Key); err != nil {
			return fmt.Errorf("kiln.install.key: %w", err)
		}
	}
	access := oci.Access{CA: told.CA, PlainHTTP: told.PlainHTTP, Retry: installerRetry}
	access.Login.Username, access.Login.Password, _ = strings.Cut(string(told.Login), ":")
	repository, err := oci.NewRepository(ref, access)
	if err != nil {
		return err
	}
	in.con.say("installer for %s", ref)
	if err := connect(in.con, in.drivers); err != nil {
		return err
	}
	im, err := artifact.Open(context.Background(), repository, ref.Version(), runtime.GOARCH, key)
	if err == nil {
		err = checkWhole(context.Background(), repository, im.Config)
	}
	if err != nil {
		return errors.Join(err, errors.New("no disk was touched; the CA, login and key are those given to kiln netboot, or as kiln.install words"))
	}
	if key != nil {
		in.con.say("verified the signature of image %.12s", im.RootHash)
	} else {
		in.con.say("found image %.12s; with no key, only its digest is checked", im.RootHash)
	}
	in.image, in.slot = remoteImage{im, in.con.say}, im.Slot
	return nil
}

// checkWhole asks for every chunk of the disk, since a registry may have collected some as garbage.
func checkWhole(ctx context.Context, registry oci.BlobSink, c artifact.Config) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(6)
	for _, extent := range c.Disk.Extents {
		for _, chunk := range c.Blobs(extent.File) {
			group.Go(func() error {
				there, err := registry.Has(ctx, chunk)
				if err == nil && !there {
					return fmt.Errorf("the registry lacks the image's chunk %s; push the image again", chunk.Digest)
				}
				return err
			})
		}
	}
	return group.Wait()
}

func (r remoteImage) length() int64 { return r.Disk.Size }

func (r remoteImage) writeTo(s storage, diskSize int64) error {
	var fifths int64
	transfer := &oci.Transfer{Progress: func(s oci.Stats) {
		if now := 5 * s.Moved / max(s.Total, 1); now > fifths {
			fifths = now
			r.say("fetched %d of %d MiB", s.Moved/osimage.MiB, s.Total/osimage.MiB)
		}
	}}
	return writeTableLast(s, diskSize, func(w io.WriterAt) error {
		if err := r.FetchDisk(context.Background(), transfer, w); err != nil {
			return err
		}
		// The disk may hold old data where the image is empty, such as in the ESP's tables.
		at, zeros := int64(0), make([]byte, osimage.MiB)
		for _, next := range append(r.Disk.Extents, artifact.Extent{Offset: r.Disk.Size}) {
			for ; at < next.Offset; at += osimage.MiB {
				if _, err := w.WriteAt(zeros[:min(osimage.MiB, next.Offset-at)], at); err != nil {
					return err
				}
			}
			at = next.Offset + r.Files[next.File].Size
		}
		return nil
	})
}
