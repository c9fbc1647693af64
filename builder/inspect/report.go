package inspect

import (
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/kiln/kiln/builder/format/squashfs"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/layers/tree"
)

// maxList bounds the files that describe a root.
const maxList = 16 * osimage.MiB

// Report is what an image holds.
type Report struct {
	// Format is a name that kiln build --format takes, squashfs for a root alone, or FormatRegistry.
	Format string `json:"format"`
	Size   int64  `json:"size"`
	// Origin is nil for a file.
	Origin *Origin `json:"origin,omitempty"`
	// Disk is nil for a root alone.
	Disk       *Disk  `json:"disk,omitempty"`
	Arch       string `json:"arch"`
	Kubernetes string `json:"kubernetes"`
	Kernel     string `json:"kernel"`
	// Components and Packages are versions by name.
	Components map[string]string   `json:"components"`
	Packages   map[string]string   `json:"packages"`
	Images     []osimage.Container `json:"images"`
}

// Origin is where in a registry an image is.
type Origin struct {
	// Reference has the digest.
	Reference string `json:"reference"`
	// Verified says that its signature was checked.
	Verified bool `json:"verified"`
}

// File is what one path in the root is, but for a regular file's content.
type File struct {
	Path string `json:"path"`
	// Type is file, directory, symlink, char, block or fifo.
	Type string `json:"type"`
	// Mode is octal.
	Mode string `json:"mode"`
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
	Size int64  `json:"size"`
	// Target is a symlink's text, or a device's MAJOR:MINOR.
	Target string `json:"target,omitempty"`
}

var typeNames = map[tree.Kind]string{
	tree.File: "file", tree.Dir: "directory", tree.Symlink: "symlink", tree.CharDevice: "char", tree.BlockDevice: "block", tree.FIFO: "fifo",
}

func describe(e tree.Entry) File {
	f := File{e.Path, typeNames[e.Kind], fmt.Sprintf("%04o", e.Mode), e.UID, e.GID, e.Content.Size, e.Target}
	if e.Kind == tree.CharDevice || e.Kind == tree.BlockDevice {
		f.Target = fmt.Sprintf("%d:%d", e.Major, e.Minor)
	}
	return f
}

// Files lists the root.
func (im *Image) Files() []File {
	var files []File
	for _, e := range im.root.Entries() {
		files = append(files, describe(e))
	}
	return files
}

func (im *Image) readRoot(r *io.SectionReader) (err error) {
	im.slot.root = r
	if im.root, err = squashfs.Open(r); err != nil {
		return err
	}
	data, err := im.readList(osimage.ContentsPath)
	if err != nil {
		return err
	}
	contents, err := osimage.ParseContents(data)
	if err != nil {
		return err
	}
	im.slot.contents = contents
	report := &im.Report
	report.Arch, report.Kubernetes, report.Components, report.Images = contents.Arch, contents.Kubernetes, contents.Components, contents.Images
	for _, modules := range im.root.Glob("/usr/lib/modules/*") {
		report.Kernel = path.Base(modules.Path)
	}

	if data, err = im.readList("/var/lib/dpkg/status"); err != nil {
		return err
	}
	report.Packages = map[string]string{}
	var name string
	for line := range strings.Lines(string(data)) {
		switch field, value, _ := strings.Cut(line, ":"); field {
		case "Package":
			name = strings.TrimSpace(value)
		case "Version":
			report.Packages[name] = strings.TrimSpace(value)
		}
	}
	return nil
}

func (im *Image) readList(name string) ([]byte, error) {
	e, ok := im.root.Follow(name)
	switch {
	case !ok || e.Kind != tree.File:
		return nil, fmt.Errorf("not a root that Kiln built: it has no %s", name)
	case e.Content.Size > maxList:
		return nil, fmt.Errorf("%s is over the limit of %d MiB", name, maxList/osimage.MiB)
	}
	return e.Content.ReadAll()
}
