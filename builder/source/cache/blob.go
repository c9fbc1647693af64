package cache

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/layers/tree"
)

// Get returns the blob with a digest. Its bytes are checked when they are read.
func (c *Cache) Get(d lock.Digest) (tree.Content, bool) {
	content, info := c.peek(d)
	if info != nil {
		markUsed(c.blobPath(d), info)
	}
	return content, info != nil
}

// peek is a Get that does not count as a use.
func (c *Cache) peek(d lock.Digest) (tree.Content, fs.FileInfo) {
	info, err := os.Stat(c.blobPath(d))
	// An empty file is what a power cut leaves, and nobody would read it to find out.
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 && d != sha256.Sum256(nil) {
		return tree.Content{}, nil
	}
	return section(c.blobPath(d), 0, info.Size(), d), info
}

// Put stores a blob.
func (c *Cache) Put(r io.Reader) (tree.Content, error) {
	return c.PutChecked(r, func(lock.Digest) error { return nil })
}

// PutFile stores a copy of the file at path.
func (c *Cache) PutFile(path string) (tree.Content, error) {
	f, err := os.Open(path)
	if err != nil {
		return tree.Content{}, err
	}
	defer f.Close()
	return c.Put(f)
}

// PutChecked is Put that stores nothing if check refuses the blob's digest.
func (c *Cache) PutChecked(r io.Reader, check func(lock.Digest) error) (tree.Content, error) {
	return c.write(func(w *blobWriter) error {
		if _, err := io.Copy(w, r); err != nil {
			return err
		}
		return check(lock.Digest(w.hash.Sum(nil)))
	})
}

func (c *Cache) blobPath(d lock.Digest) string { return filepath.Join(c.dir, "blobs", d.Hex()) }

// blobWriter writes a temporary file and keeps its digest.
type blobWriter struct {
	file *os.File
	buf  *bufio.Writer
	hash hash.Hash
	size int64
}

func (w *blobWriter) Write(p []byte) (int, error) {
	n, err := w.buf.Write(p)
	w.hash.Write(p[:n])
	w.size += int64(n)
	return n, err
}

func (c *Cache) write(fill func(*blobWriter) error) (tree.Content, error) {
	var (
		sum lock.Digest
		w   = &blobWriter{hash: sha256.New()}
	)
	err := c.commit(func(f *os.File) (string, error) {
		w.file, w.buf = f, bufio.NewWriterSize(f, 256<<10)
		if err := fill(w); err != nil {
			return "", err
		}
		w.hash.Sum(sum[:0])
		return c.blobPath(sum), w.buf.Flush()
	})
	if err != nil {
		return tree.Content{}, err
	}
	return section(c.blobPath(sum), 0, w.size, sum), nil
}

// commit gives fill a temporary file, and moves it to the path that fill returns.
func (c *Cache) commit(fill func(*os.File) (string, error)) (err error) {
	defer func() {
		if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
			err = fmt.Errorf("the cache's disk is full; free some space or choose another folder with KILN_CACHE: %w", err)
		}
	}()
	f, err := os.CreateTemp(filepath.Join(c.dir, "tmp"), "")
	if err != nil {
		return err
	}
	name, err := fill(f)
	if err == nil {
		err = f.Chmod(0o644)
	}
	if closeErr := f.Close(); err == nil {
		err = closeErr
	}
	if err == nil {
		err = os.Rename(f.Name(), name)
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

// section is content that lies in part of a file.
func section(name string, offset, size int64, sum lock.Digest) tree.Content {
	return tree.Content{Size: size, SHA256: sum, Open: func() (io.ReadCloser, error) {
		f, err := os.Open(name)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, &damageError{name}
		}
		if err != nil {
			return nil, err
		}
		return &checkedReader{file: f, whole: io.NewSectionReader(f, offset, size), offset: offset, left: size, hash: sha256.New(), want: sum}, nil
	}}
}

// checkedReader holds back its last bytes unless the digest is right, so that a
// caller who reads exactly Size bytes, and never sees EOF, is covered too.
type checkedReader struct {
	file         *os.File
	whole        *io.SectionReader
	offset, left int64
	hash         hash.Hash
	want         lock.Digest
	err          error
}

func (r *checkedReader) Read(p []byte) (int, error) {
	if r.err != nil {
		return 0, r.err
	}
	if r.left == 0 {
		return 0, io.EOF
	}
	n, err := r.file.ReadAt(p[:min(int64(len(p)), r.left)], r.offset)
	r.hash.Write(p[:n])
	r.offset += int64(n)
	r.left -= int64(n)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.EIO) || r.left == 0 && lock.Digest(r.hash.Sum(nil)) != r.want {
		r.drop()
		r.err = &damageError{r.file.Name()}
		return 0, r.err
	}
	return n, err
}

// ReadAt reads bytes that are not checked until the rest has been read: see Consume.
func (r *checkedReader) ReadAt(p []byte, at int64) (int, error) { return r.whole.ReadAt(p, at) }

// drop removes the file, unless another build has put a good one there already.
func (r *checkedReader) drop() {
	opened, _ := r.file.Stat()
	if current, err := os.Stat(r.file.Name()); err == nil && os.SameFile(opened, current) {
		_ = os.Remove(r.file.Name())
	}
}

func (r *checkedReader) Close() error { return r.file.Close() }

var buffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

// Consume hands content to a parser. Damaged bytes trip a parser before their
// digest is compared, so a failure is reported as damage if it is damage. The reader
// of what the cache holds is an io.ReaderAt too.
func Consume(content tree.Content, parse func(io.Reader) error) error {
	r, err := content.Open()
	if err != nil {
		return err
	}
	defer r.Close()
	parseErr := parse(r)
	// io.Discard would read in pieces of 8 KiB.
	buf := buffers.Get().(*[128 << 10]byte)
	defer buffers.Put(buf)
	if _, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, r, buf[:]); err != nil {
		return err
	}
	return parseErr
}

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
