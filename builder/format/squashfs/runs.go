package squashfs

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"github.com/kiln/kiln/layers/tree"
)

// packFiles is the mean number of small files in a run.
const packFiles = 64

// fileData is one distinct content, and in the end where it lies.
type fileData struct {
	tree.Content
	path string
	// A large file has start and sizes; a small one fragment and offset.
	start            uint64
	sizes            []uint32
	fragment, offset uint32
}

// run is the unit of caching: one large file, or neighbouring small files that
// share fragment blocks with each other and no one else.
type run struct {
	files  []*fileData
	packed bool
	// blocks are the lengths into which the files' joined bytes are cut.
	blocks []int
}

// planRuns gives each file its fileData. Runs of small files end where the hash
// of a path says so, not at a size, so a file that changes, comes or goes leaves
// the other runs as they were.
func planRuns(inodes []*inode) []*run {
	var (
		runs      []*run
		pack      *run
		fragments uint32
		seen      = map[[sha256.Size]byte]*fileData{}
	)
	for _, n := range inodes {
		if n.Kind != tree.File {
			continue
		}
		if sha256.Sum256([]byte(n.Path))[0]%packFiles == 0 {
			pack = nil
		}
		if n.data = seen[n.Content.SHA256]; n.data != nil {
			continue
		}
		f := &fileData{Content: n.Content, path: n.Path, fragment: none}
		n.data, seen[f.SHA256] = f, f
		if f.Size >= blockSize {
			large := &run{files: []*fileData{f}}
			for left := f.Size; left > 0; left -= blockSize {
				large.blocks = append(large.blocks, int(min(left, blockSize)))
			}
			runs = append(runs, large)
		} else if f.Size > 0 {
			if pack == nil {
				pack = &run{packed: true}
				runs = append(runs, pack)
			}
			if len(pack.blocks) == 0 || pack.blocks[len(pack.blocks)-1]+int(f.Size) > blockSize {
				pack.blocks = append(pack.blocks, 0)
				fragments++
			}
			used := &pack.blocks[len(pack.blocks)-1]
			f.fragment, f.offset = fragments-1, uint32(*used)
			*used += int(f.Size)
			pack.files = append(pack.files, f)
		}
	}
	return runs
}

// key names all that the run's compressed blocks depend on.
func (r *run) key(z compressor) string {
	h := sha256.New()
	for _, f := range r.files {
		h.Write(f.SHA256[:])
	}
	return fmt.Sprintf("squashfs 1 %d %d %s %x", blockSize, segmentBlocks, z.identity, h.Sum(nil))
}

// runReader reads the files of a run one after another.
type runReader struct {
	files []*fileData
	open  io.ReadCloser
	left  int64
}

// fill reads len(p) bytes. It reads each file to its end, where the digest is checked.
func (r *runReader) fill(p []byte) error {
	for len(p) > 0 {
		f := r.files[0]
		n, err := r.read(f, p)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = fmt.Errorf("it has fewer than the %d bytes expected", f.Size)
		}
		if err != nil {
			return fmt.Errorf("reading %s: %w", f.path, err)
		}
		p = p[n:]
	}
	return nil
}

func (r *runReader) read(f *fileData, p []byte) (int, error) {
	if r.open == nil {
		open, err := f.Open()
		if err != nil {
			return 0, err
		}
		r.open, r.left = open, f.Size
	}
	n, err := io.ReadFull(r.open, p[:min(int64(len(p)), r.left)])
	if r.left -= int64(n); err != nil || r.left > 0 {
		return n, err
	}
	if extra, err := io.Copy(io.Discard, r.open); err != nil {
		return n, err
	} else if extra > 0 {
		return n, fmt.Errorf("it has more than the %d bytes expected", f.Size)
	}
	r.close()
	r.files = r.files[1:]
	return n, nil
}

func (r *runReader) close() {
	if r.open != nil {
		_ = r.open.Close()
		r.open = nil
	}
}
