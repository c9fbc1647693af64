package containers

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
)

// ownPart is the size from which a file is a part of its own, which the root
// then stores once however many layers, and the host, hold it.
const ownPart = 128 << 10

// layer is an uncompressed tar archive, since the root is compressed anyway.
type layer struct {
	digest lock.Digest
	size   int64
	parts  []tree.Content
}

var tarTypes = map[tree.Kind]byte{tree.File: tar.TypeReg, tree.Dir: tar.TypeDir, tree.Symlink: tar.TypeSymlink, tree.Hardlink: tar.TypeLink}

// newLayer archives a tree. capabilities holds security.capability values by path.
func newLayer(ctx context.Context, c *cache.Cache, t *tree.Tree, capabilities map[string]string) (layer, error) {
	entries := t.Entries()[1:]
	// tar wants a hard link after its file.
	slices.SortStableFunc(entries, func(a, b tree.Entry) int { return rank(a) - rank(b) })
	var (
		l     layer
		small bytes.Buffer
	)
	for _, e := range entries {
		if err := writeHeader(&small, e, capabilities[e.Path]); err != nil {
			return layer{}, fmt.Errorf("%s: %w", e.Path, err)
		}
		if e.Kind != tree.File {
			continue
		}
		if e.Content.Size >= ownPart {
			l.parts = append(l.parts, tree.Bytes(bytes.Clone(small.Bytes())), e.Content)
			small.Reset()
		} else {
			data, err := e.Content.ReadAll()
			if err != nil {
				return layer{}, err
			}
			small.Write(data)
		}
		small.Write(make([]byte, -e.Content.Size&511))
	}
	small.Write(make([]byte, 1024))
	l.parts = append(l.parts, tree.Bytes(small.Bytes()))

	key := "joined"
	for _, part := range l.parts {
		key += " " + lock.Digest(part.SHA256).Hex()
		l.size += part.Size
	}
	var err error
	l.digest, err = cache.Memo(ctx, c, key, func() (lock.Digest, error) { return digestOf(l.parts) })
	return l, err
}

func rank(e tree.Entry) int {
	if e.Kind == tree.Hardlink {
		return 1
	}
	return 0
}

// writeHeader uses a tar.Writer for the header alone, since the file's bytes are not read here.
func writeHeader(w io.Writer, e tree.Entry, capabilities string) error {
	kind, ok := tarTypes[e.Kind]
	if !ok {
		return fmt.Errorf("a container image cannot hold a device or a pipe")
	}
	h := &tar.Header{
		Typeflag: kind, Name: e.Path[1:], Linkname: e.Target, Mode: int64(e.Mode), Uid: int(e.UID), Gid: int(e.GID),
		ModTime: time.Unix(0, 0), Format: tar.FormatPAX,
	}
	switch e.Kind {
	case tree.File:
		h.Size = e.Content.Size
	case tree.Dir:
		h.Name += "/"
	case tree.Hardlink:
		h.Linkname = e.Target[1:]
	}
	if capabilities != "" {
		h.PAXRecords = map[string]string{"SCHILY.xattr.security.capability": capabilities}
	}
	return tar.NewWriter(w).WriteHeader(h)
}

func digestOf(parts []tree.Content) (lock.Digest, error) {
	h := sha256.New()
	for _, part := range parts {
		err := cache.Consume(part, func(r io.Reader) error {
			_, err := io.Copy(h, r)
			return err
		})
		if err != nil {
			return lock.Digest{}, err
		}
	}
	return lock.Digest(h.Sum(nil)), nil
}
