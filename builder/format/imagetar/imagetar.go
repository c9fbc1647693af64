// Package imagetar reads archives of container images: those of docker save, and OCI layouts in a tar.
package imagetar

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"path"
	"slices"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/internal/unpack"
	"github.com/kiln/kiln/manifests"
)

// These bound the JSON that is kept in memory: one file, and all of them.
const (
	maxDocument  = 4 << 20
	maxDocuments = 64 << 20
)

var errForeign = manifests.Inputf("it is not an archive of container images; write one with docker save, podman save or skopeo copy")

// Copy writes an archive, which may be compressed, as a plain one for ctr images import, and returns
// its images' names as a kubelet spells them. It refuses an archive whose images cannot run on linux/arch.
func Copy(ctx context.Context, w io.Writer, r io.Reader, arch string) ([]string, error) {
	out, a := tar.NewWriter(w), archive{arch: arch, files: map[string][]byte{}}
	if err := unpack.Stream(r, func(r io.Reader) error { return a.copy(out, source{ctx, r}) }); err != nil {
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case errors.As(err, new(writeError)), errors.Is(err, manifests.ErrInput):
			return nil, err
		case len(a.files) == 0:
			return nil, errForeign
		}
		return nil, manifests.Inputf("it is cut short or damaged (%w); save it again", err)
	}
	// containerd prefers the OCI layout too, where an archive has both.
	read := a.dockerImages
	if a.has(v1.ImageLayoutFile) {
		read = func() ([]string, error) { return a.ociImages(out) }
	}
	names, err := read()
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, manifests.Inputf("its image has no name, so no pod could ask for it; save it by name, " +
			"as with docker save NAME:TAG, or skopeo copy to oci-archive:FILE:NAME:TAG")
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), out.Close()
}

// source ends with its context.
type source struct {
	ctx context.Context
	r   io.Reader
}

func (s source) Read(p []byte) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	return s.r.Read(p)
}

// writeError is the fault of where the copy goes, not of the archive.
type writeError struct{ error }

func (e writeError) Unwrap() error { return e.error }

type sink struct{ io.Writer }

func (s sink) Write(p []byte) (int, error) {
	n, err := s.Writer.Write(p)
	if err != nil {
		err = writeError{err}
	}
	return n, err
}

type archive struct {
	arch string
	// files has every path, and the content of those that may be JSON.
	files map[string][]byte
	held  int
}

func (a *archive) has(name string) bool {
	_, ok := a.files[path.Clean(name)]
	return ok
}

// copy passes on all but the OCI index, which has to be rewritten.
func (a *archive) copy(out *tar.Writer, r io.Reader) error {
	for in := tar.NewReader(r); ; {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			// A compressed stream's checksum comes last.
			_, err = io.Copy(io.Discard, r)
			return err
		} else if err != nil {
			return err
		}
		name := path.Clean(h.Name)
		var kept bytes.Buffer
		to := io.Discard
		if name != v1.ImageIndexFile {
			if err := out.WriteHeader(h); err != nil {
				return writeError{err}
			}
			to = sink{out}
		}
		if h.Size <= maxDocument {
			to = io.MultiWriter(to, &kept)
		}
		a.files[name] = nil
		if _, err := io.Copy(to, in); err != nil {
			return err
		}
		if json.Valid(kept.Bytes()) {
			if a.files[name], a.held = kept.Bytes(), a.held+kept.Len(); a.held > maxDocuments {
				return manifests.Inputf("it has over %d MiB of JSON; save fewer images at once", maxDocuments>>20)
			}
		}
	}
}
