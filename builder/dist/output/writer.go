package output

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/builder/format/disk"
	"github.com/kiln/kiln/builder/internal/stage"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source"
	"github.com/kiln/kiln/builder/source/cache"
)

// Writer fills a folder. It syncs and hashes each finished file while the next is made.
type Writer struct {
	dir   *stage.Dir
	group errgroup.Group
	mu    sync.Mutex
	files Files
}

// Stage locks a folder and runs write, whose files appear only if it commits them.
// It runs write again if an entry of the cache was damaged.
func Stage(ctx context.Context, path string, c *cache.Cache, progress source.Progress, write func(context.Context, *Writer) error) error {
	progress.Note("waiting for another build into " + path)
	dir, err := stage.Open(ctx, path)
	progress.Note("")
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Explain(source.Mend(ctx, c, progress, func() error {
		w := &Writer{dir: dir, files: Files{}}
		ctx, cancel := context.WithCancel(ctx)
		defer func() {
			cancel()
			_ = w.group.Wait() // Either write has seen its error, or another came first.
			dir.Drop()
		}()
		return write(ctx, w)
	}))
}

// Create returns an empty file. Pass it to Finish once it is written.
func (w *Writer) Create(name string) (*os.File, error) { return w.dir.Create(name) }

// Finish takes a file that will not be written again.
func (w *Writer) Finish(f *os.File) {
	w.group.Go(f.Sync)
	w.group.Go(func() error {
		measured, err := measure(f)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.files[w.dir.Name(f)] = measured
		return err
	})
}

// Put writes a small file.
func (w *Writer) Put(name string, data []byte) error {
	return w.PutLater(name, func() ([]byte, error) { return data, nil })
}

// PutLater is Put for content that is made beside the caller's next steps. Wait reports its error.
func (w *Writer) PutLater(name string, content func() ([]byte, error)) error {
	f, err := w.Create(name)
	if err != nil {
		return err
	}
	w.group.Go(func() error {
		data, err := content()
		if err == nil {
			_, err = f.Write(data)
		}
		w.Finish(f)
		return err
	})
	return nil
}

// PutDisks writes a disk in each of the target's formats.
func (w *Writer) PutDisks(ctx context.Context, d disk.Disk, t Target, phase func(string)) error {
	for _, format := range t.Formats {
		name := t.Name + format.Suffix
		phase("Writing " + filepath.Join(t.Dir, name))
		f, err := w.Create(name)
		if err != nil {
			return err
		}
		if err := format.Write(ctx, f, d); err != nil {
			return fmt.Errorf("writing the %s image: %w", format.Name, err)
		}
		w.Finish(f)
	}
	return nil
}

// Keep counts files of an earlier build among this one's, but for their checksums and one that is yet to be replaced.
func (w *Writer) Keep(earlier Files, replaced string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for name, file := range earlier {
		if _, newer := w.files[name]; !newer && name != replaced && name != SumsName {
			w.files[name] = file
		}
	}
}

// Wait returns the files so far, once all are hashed.
func (w *Writer) Wait() (Files, error) {
	err := w.group.Wait()
	return maps.Clone(w.files), err
}

// PutSums writes the checksums of the files so far, and returns all the files.
func (w *Writer) PutSums() (Files, error) {
	files, err := w.Wait()
	if err != nil {
		return nil, err
	}
	var text []byte
	for _, name := range slices.Sorted(maps.Keys(files)) {
		text = fmt.Appendf(text, "%s  %s\n", files[name].SHA256.Hex(), name)
	}
	if err := w.Put(SumsName, text); err != nil {
		return nil, err
	}
	return w.Wait()
}

// Commit puts the files in place.
func (w *Writer) Commit(ctx context.Context) error {
	if err := w.group.Wait(); err != nil {
		return err
	}
	return w.dir.Commit(ctx)
}

// measure reads a file back, but for its holes: most of a raw disk is one, and
// reading it would have the kernel fill as much memory with zeros.
func measure(f *os.File) (written, error) {
	info, err := f.Stat()
	if err != nil {
		return written{}, err
	}
	h, buf := sha256.New(), make([]byte, 256<<10)
	for at := int64(0); at < info.Size(); {
		start, end := nextData(f, at, info.Size())
		for clear(buf); at < start; at += min(start-at, int64(len(buf))) {
			h.Write(buf[:min(start-at, int64(len(buf)))])
		}
		if _, err := io.CopyBuffer(h, io.NewSectionReader(f, start, end-start), buf); err != nil {
			return written{}, err
		}
		at = end
	}
	return written{lock.Digest(h.Sum(nil)), info.Size(), info.ModTime().UnixNano()}, nil
}

// nextData finds the first stretch from at that is no hole. Where the file system cannot tell, all of it is data.
func nextData(f *os.File, at, size int64) (start, end int64) {
	start, err := f.Seek(at, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size, size
	} else if err != nil || start < at {
		return at, size
	}
	if end, err = f.Seek(start, unix.SEEK_HOLE); err != nil || end <= start {
		return start, size
	}
	return start, end
}
