package inspect

import (
	"bytes"
	"context"
	"io"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

// slot is what a node writes when it is upgraded to the image.
type slot struct {
	root         *io.SectionReader
	tree, kernel []byte
	contents     osimage.Contents
}

// Slot adds to set the chunks that an upgrade needs, and describes them for
// artifact.AddSlot. They can be read for as long as the image is open.
func (im *Image) Slot(ctx context.Context, set *oci.Set) (c artifact.Config, err error) {
	d, s := im.Report.Disk, im.slot
	if d == nil {
		return c, manifests.Inputf("a root alone has no kernel; name a disk that kiln build wrote, such as NAME.raw")
	}
	c = artifact.Config{
		Name: "kiln", Arch: s.contents.Arch, Kubernetes: s.contents.Kubernetes, KernelArgs: s.contents.KernelArgs,
		RootHash: d.RootHash, Slot: d.Slot, Contents: s.contents, Files: map[string]artifact.File{},
	}
	whole := func(b []byte) *io.SectionReader { return io.NewSectionReader(bytes.NewReader(b), 0, int64(len(b))) }
	for name, content := range map[string]*io.SectionReader{artifact.Root: s.root, artifact.Verity: whole(s.tree), artifact.Kernel: whole(s.kernel)} {
		if c.Files[name], err = artifact.Split(ctx, set, content); err != nil {
			return c, err
		}
	}
	return c, nil
}
