// Package backup writes and reads a cluster's backup: a tar archive, compressed
// with zstd and encrypted with age, so that those three tools open it too.
package backup

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/kiln/kiln/manifests"
)

const (
	// version is the format that this release writes.
	version = 1
	// maxPart bounds each entry but the snapshot, and maxSnapshot is far above etcd's own limit.
	maxPart     = 256 << 20
	maxSnapshot = 64 << 30
)

// The archive's entries, in their order.
const (
	headerEntry   = "backup.json"
	keysEntry     = "keys.json"
	recordsEntry  = "records.json"
	snapshotEntry = "etcd.db"
)

// Header says what a backup is of.
type Header struct {
	Version    int       `json:"version"`
	Cluster    string    `json:"cluster"`
	Pin        string    `json:"pin"`
	Kubernetes string    `json:"kubernetes"`
	Taken      time.Time `json:"taken"`
	// SnapshotSize is in bytes.
	SnapshotSize int64 `json:"snapshotSize"`
}

// Contents are all of a backup but its snapshot.
type Contents struct {
	Header
	// Keys are a server's export.
	Keys []byte
	// Records are the rendezvous', the cluster's CAs among them.
	Records map[string][]byte
}

// Write fails unless the snapshot has the header's size and matches its own checksum.
func Write(w io.Writer, to Lock, c Contents, snapshot io.Reader) error {
	c.Version = version
	header, errHeader := json.Marshal(c.Header)
	records, errRecords := json.Marshal(c.Records)
	sealed, errAge := age.Encrypt(w, to...)
	if err := errors.Join(errHeader, errRecords, errAge); err != nil {
		return err
	}
	// The small window is for a control plane, whose member of the rendezvous has little memory.
	packed, err := zstd.NewWriter(sealed, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	if err != nil {
		return err
	}
	archive := tar.NewWriter(packed)
	for _, e := range []struct {
		name string
		size int64
		body io.Reader
	}{
		{headerEntry, int64(len(header)), bytes.NewReader(header)},
		{keysEntry, int64(len(c.Keys)), bytes.NewReader(c.Keys)},
		{recordsEntry, int64(len(records)), bytes.NewReader(records)},
		{snapshotEntry, c.SnapshotSize, nil},
	} {
		err := archive.WriteHeader(&tar.Header{Name: e.name, Size: e.size, Mode: 0o600, ModTime: c.Taken})
		if err == nil && e.body != nil {
			_, err = io.Copy(archive, e.body)
		}
		if err != nil {
			return err
		}
	}
	if _, err := checkSnapshot(io.TeeReader(snapshot, archive), c.SnapshotSize); err != nil {
		return err
	}
	return errors.Join(archive.Close(), packed.Close(), sealed.Close())
}

// checkSnapshot reads one, which ends in the SHA-256 of the rest, and returns that in hex.
func checkSnapshot(r io.Reader, size int64) (string, error) {
	if size <= sha256.Size || size > maxSnapshot {
		return "", fmt.Errorf("a snapshot of etcd cannot have %d bytes", size)
	}
	sum, stated := sha256.New(), make([]byte, sha256.Size)
	_, err := io.CopyN(sum, r, size-sha256.Size)
	if err == nil {
		_, err = io.ReadFull(r, stated)
	}
	if err != nil {
		return "", err
	}
	if !bytes.Equal(sum.Sum(nil), stated) {
		return "", errors.New("the snapshot of etcd does not match its checksum")
	}
	return hex.EncodeToString(stated), nil
}

// Verify reads a backup to its last byte, and returns the snapshot's checksum too.
func Verify(r io.Reader, with Key) (c Contents, checksum string, err error) {
	c, snapshot, err := Open(r, with)
	if err != nil {
		return c, "", err
	}
	if checksum, err = checkSnapshot(snapshot, c.SnapshotSize); err == nil {
		_, err = io.Copy(io.Discard, snapshot)
	}
	return c, checksum, damaged(err)
}

// Open reads a backup up to its snapshot. That gives io.EOF only if all of the file was sound.
func Open(r io.Reader, with Key) (c Contents, snapshot io.Reader, err error) {
	plain, err := age.Decrypt(r, with...)
	if _, ok := errors.AsType[*age.NoIdentityMatchError](err); ok {
		return c, nil, manifests.Inputf("the passphrase or identity is wrong: it does not open this backup")
	} else if err != nil {
		return c, nil, damaged(err)
	}
	// Alone, the decoder starts no goroutine and needs no closing.
	unpacked, err := zstd.NewReader(plain, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(64<<20))
	if err != nil {
		return c, nil, err
	}
	archive := tar.NewReader(unpacked)
	header, err := readEntry(archive, headerEntry)
	if err == nil {
		err = json.Unmarshal(header, &c.Header)
	}
	if c.Version > version {
		return c, nil, manifests.Inputf("the backup has format %d and this Kiln reads up to %d; use a newer Kiln", c.Version, version)
	}
	if err == nil && c.Version < 1 {
		err = errors.New("it names no format")
	}
	var records []byte
	if err == nil {
		c.Keys, err = readEntry(archive, keysEntry)
	}
	if err == nil {
		records, err = readEntry(archive, recordsEntry)
	}
	if err == nil {
		err = json.Unmarshal(records, &c.Records)
	}
	if err == nil {
		err = nextEntry(archive, snapshotEntry, c.SnapshotSize)
	}
	return c, io.MultiReader(archive, tail{unpacked}), damaged(err)
}

// tail reads what follows the snapshot, so that age checks the file's end, and yields none of it.
type tail struct{ rest io.Reader }

func (t tail) Read([]byte) (int, error) {
	const padding = 1 << 20
	if _, err := io.CopyN(io.Discard, t.rest, padding); err != nil {
		return 0, err
	}
	return 0, errors.New("something follows the snapshot")
}

func nextEntry(archive *tar.Reader, name string, limit int64) error {
	h, err := archive.Next()
	if err == nil && (h.Name != name || h.Size > limit) {
		err = fmt.Errorf("it has %.40q, of %d bytes, where %s belongs", h.Name, h.Size, name)
	}
	return err
}

func readEntry(archive *tar.Reader, name string) ([]byte, error) {
	if err := nextEntry(archive, name, maxPart); err != nil {
		return nil, err
	}
	return io.ReadAll(archive)
}

func damaged(err error) error {
	if err == nil {
		return nil
	}
	return manifests.Inputf("it is damaged, or is no backup of Kiln's (%.200q); use another copy or an earlier backup", err.Error())
}
