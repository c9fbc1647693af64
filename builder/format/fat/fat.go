// Package fat makes FAT32 file systems as sparse images, and reads them from any.
// The format itself is in builder/osimage, since nodes need it too.
package fat

import (
	"errors"
	"io"

	"github.com/kiln/kiln/builder/internal/record"
	"github.com/kiln/kiln/builder/internal/sparse"
	"github.com/kiln/kiln/builder/osimage/esp"
	"github.com/kiln/kiln/builder/osimage/vfat"
)

// MinSize is the least volume that is FAT32.
const MinSize = vfat.MinSize

// ErrFull says that the files do not fit.
var ErrFull = vfat.ErrFull

// Volume describes a file system.
type Volume = vfat.Volume

// File is a file in a volume that is being read.
type File = esp.File

// Build lays out the volume.
func Build(v Volume) (sparse.Image, error) {
	image := sparse.Image{Size: v.Size}
	if err := v.Lay(image.PutBytes); err != nil {
		return sparse.Image{}, err
	}
	return image, nil
}

// ReadDir lists the files, but not the folders, in a folder of a FAT32 volume.
func ReadDir(r io.ReaderAt, dir string) ([]File, error) {
	folder, err := esp.Open(readOnly{r}, dir)
	if err != nil {
		return nil, err
	}
	return folder.Files(), nil
}

type readOnly struct{ r io.ReaderAt }

func (d readOnly) ReadAt(p []byte, at int64) (int, error) {
	if err := record.Fill(d.r, p, uint64(at)); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (readOnly) WriteAt([]byte, int64) (int, error) { return 0, errors.ErrUnsupported }
func (readOnly) Sync() error                        { return nil }
