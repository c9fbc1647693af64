package containerd

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/kiln/kiln/bootstrap/node/repair"
	"github.com/kiln/kiln/builder/osimage"
)

const (
	metadataDB  = "/io.containerd.metadata.v1.bolt/meta.db"
	snapshotter = "/io.containerd.snapshotter.v1.overlayfs"

	// smallBlob is the size up to which a blob is always hashed. Manifests and configurations are smaller.
	smallBlob = 64 << 10
	// walkBudget is how many files of older layers a boot looks at. Kiln's own images have far fewer.
	walkBudget = 10000
	// unflushed is how long before a crash a layer may have been unpacked and yet not be on the disk.
	unflushed = 2 * time.Minute
	// timeSlack is for file systems with coarse times.
	timeSlack = 2 * time.Second
)

// record is what a database says of a blob or of an unpacked layer.
type record struct {
	name         string
	size, inodes int64
	created      time.Time
}

// check mends blobs, and returns a damage that only a rebuild mends. Layers are looked at only at a boot.
func (s store) check(boot bool) (*damage, error) {
	var blobs, layers []record
	for _, path := range repair.Glob(s.root + "/io.containerd.*/*.db") {
		kind, err := readDB(path, func(tx *bbolt.Tx) {
			switch path {
			case s.root + metadataDB:
				blobs = records(blobBucket(tx), func(key []byte, _ *bbolt.Bucket) string { return string(key) })
			case s.root + snapshotter + "/metadata.db":
				layers = records(descend(tx, "v1", "snapshots"), committedID)
			}
		})
		if err != nil {
			return nil, err
		}
		if kind != "" {
			return &damage{path, kind}, nil
		}
	}
	if boot {
		if d := s.checkLayers(layers); d != nil {
			return d, nil
		}
	}
	var errs []error
	for _, b := range blobs {
		errs = append(errs, s.mendBlob(b))
	}
	return nil, errors.Join(errs...)
}

// readDB reads every page that is in use, and then calls read. It returns the database's damage, if it has any.
func readDB(path string, read func(*bbolt.Tx)) (kind string, err error) {
	info, err := os.Stat(path)
	if err != nil || info.Size() == 0 {
		return repair.Empty, err
	}
	// bbolt trusts its pages, and panics or reads past the file where they lie.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			kind = repair.Garbled
		}
	}()
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if _, ofSystem := errors.AsType[syscall.Errno](err); ofSystem || errors.Is(err, bolterrors.ErrTimeout) {
		return "", fmt.Errorf("opening %s: %w", path, err)
	} else if err != nil {
		return repair.CutShort + " or " + repair.Garbled, nil
	}
	defer db.Close()
	err = db.View(func(tx *bbolt.Tx) error {
		if tx.Size() > info.Size() {
			kind = repair.CutShort
			return nil
		}
		readAll(tx.Cursor().Bucket())
		read(tx)
		return nil
	})
	return kind, err
}

func readAll(b *bbolt.Bucket) {
	c := b.Cursor()
	for key, value := c.First(); key != nil; key, value = c.Next() {
		if value == nil {
			if child := b.Bucket(key); child != nil {
				readAll(child)
			}
		}
	}
}

// descend returns nil if there is no such bucket.
func descend(tx *bbolt.Tx, names ...string) *bbolt.Bucket {
	b := tx.Cursor().Bucket()
	for _, name := range names {
		if b = b.Bucket([]byte(name)); b == nil {
			break
		}
	}
	return b
}

func blobBucket(tx *bbolt.Tx) *bbolt.Bucket { return descend(tx, "v1", "k8s.io", "content", "blob") }

// committedID names a layer's folder, and is empty for a container's own files.
func committedID(_ []byte, b *bbolt.Bucket) string {
	const committed = 3
	if id, _ := binary.Uvarint(b.Get([]byte("id"))); slices.Equal(b.Get([]byte("kind")), []byte{committed}) {
		return fmt.Sprint(id)
	}
	return ""
}

// records leaves out what it does not understand, so that another layout means fewer checks and no false damage.
func records(parent *bbolt.Bucket, nameOf func([]byte, *bbolt.Bucket) string) (all []record) {
	if parent == nil {
		return nil
	}
	_ = parent.ForEachBucket(func(key []byte) error {
		b := parent.Bucket(key)
		r := record{name: nameOf(key, b)}
		r.size, _ = binary.Varint(b.Get([]byte("size")))
		r.inodes, _ = binary.Varint(b.Get([]byte("inodes")))
		if r.created.UnmarshalBinary(b.Get([]byte("createdat"))) == nil && r.name != "" {
			all = append(all, r)
		}
		return nil
	})
	return all
}

// checkLayers looks at the layers that a crash can have caught, and at as many others as a boot has time for.
func (s store) checkLayers(layers []record) *damage {
	db, err := os.Stat(s.root + snapshotter + "/metadata.db")
	if err != nil {
		return nil
	}
	slices.SortFunc(layers, func(a, b record) int { return cmp.Compare(a.inodes, b.inodes) })
	var walked int64
	for _, layer := range layers {
		if walked += layer.inodes; walked <= walkBudget || db.ModTime().Sub(layer.created) < unflushed {
			if d := checkUnpacked(s.root+snapshotter+"/snapshots/"+layer.name+"/fs", layer); d != nil {
				return d
			}
		}
	}
	return nil
}

// checkUnpacked reads no file. It finds one that was written after the layer was finished, and a layer that has lost data.
func checkUnpacked(dir string, layer record) (found *damage) {
	finished := layer.created.Add(timeSlack)
	// most is the room that the files could take, each with a block to spare.
	var most int64
	err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		most += info.Size() + 2*4096
		// A layer may bring files from the future, and a copy of the disk has new change times.
		changed := time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix())
		if info.Mode().IsRegular() && info.ModTime().After(finished) && changed.After(finished) && changed.Sub(info.ModTime()).Abs() < timeSlack {
			found = &damage{path, "changed after it was unpacked"}
			return filepath.SkipAll
		}
		return nil
	})
	if err == nil && found == nil && most < layer.size*3/4 {
		return &damage{dir, repair.CutShort}
	}
	return found
}

// mendBlob replaces a damaged blob from a source, or has containerd forget it so that a pull fetches it.
func (s store) mendBlob(b record) error {
	name, err := osimage.BlobName(b.name)
	if err != nil {
		return nil //nolint:nilerr // a digest of another algorithm is not checked
	}
	path := filepath.Join(s.root, contentDir, name)
	info, err := os.Stat(path)
	kind := repair.Garbled
	switch {
	case err != nil:
		return nil //nolint:nilerr // containerd fetches what is missing
	case info.Size() == 0 && b.size > 0:
		kind = repair.Empty
	case info.Size() < b.size:
		kind = repair.CutShort
	case info.Size() > smallBlob && info.ModTime().Before(b.created.Add(timeSlack)), checkLayer(osimage.Layer{Digest: b.name, Parts: []string{path}}) == nil:
		return nil
	}
	if err := os.Remove(path); err != nil {
		return err
	}
	for _, source := range s.sources {
		parts, err := osimage.PartsOf(filepath.Join(source, name))
		if layer := (osimage.Layer{Digest: b.name, Size: b.size, Parts: parts}); err == nil && checkLayer(layer) == nil {
			f, err := place(s.root, layer)
			if err != nil {
				return err
			}
			s.log.Note(path, kind, "it was copied from "+source)
			// Its time says that it needs no hashing.
			return errors.Join(f.Close(), os.Chtimes(path, b.created, b.created))
		}
	}
	s.log.Note(path, kind, "it was discarded, to be pulled again")
	db, err := bbolt.Open(s.root+metadataDB, 0, &bbolt.Options{Timeout: time.Second})
	if err != nil {
		return err
	}
	return errors.Join(db.Update(func(tx *bbolt.Tx) error { return blobBucket(tx).DeleteBucket([]byte(b.name)) }), db.Close())
}
