package builder

import (
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/builder/source/cache"
)

// sealer syncs and hashes each finished file while the next is made.
type sealer struct {
	errgroup.Group
	mu    sync.Mutex
	files map[*os.File]written
}

func newSealer() *sealer { return &sealer{files: map[*os.File]written{}} }

// add takes files that will not be written again. Their entries are there after Wait.
func (s *sealer) add(files ...*os.File) {
	for _, f := range files {
		s.Go(f.Sync)
		s.Go(func() error {
			w, err := measure(f)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.files[f] = w
			return err
		})
	}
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
	return written{cache.Digest(h.Sum(nil)), info.Size(), info.ModTime().UnixNano()}, nil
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
