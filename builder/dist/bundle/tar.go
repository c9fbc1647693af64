package bundle

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/manifests"
)

const (
	block      = 512
	trailer    = 2 * block
	blobFolder = "blobs/sha256/"
	layoutText = `{"imageLayoutVersion":"1.0.0"}`
	maxMembers = 100_000
)

// plainName is what a file beside the layout may be called.
var plainName = regexp.MustCompile(`^(bin/kiln[a-z0-9-]*|project\.tar)$`)

// checksumField is the one part of a header that its checksum does not cover.
var checksumField = regexp.MustCompile(`^[0-7]{6}\x00 $`)

// member is a file in the tar. One with a name of its own is followed by a hard
// link that makes it a blob, so that `tar -x` of that name alone works.
type member struct {
	name         string
	digest       digest.Digest
	offset, size int64
}

func blobName(d digest.Digest) string { return blobFolder + d.Encoded() }

func (m member) end() int64 { return m.offset + (m.size+block-1)/block*block }

func (m member) linked() bool {
	return m.name != v1.ImageLayoutFile && !strings.HasPrefix(m.name, blobFolder)
}

func modeOf(name string) int64 {
	if strings.HasPrefix(name, "bin/") {
		return 0o755
	}
	return 0o644
}

// layOut gives each member its place, and writes all of the tar but their content.
func layOut(w io.WriterAt, members []member) (err error) {
	var size int64
	header := func(h tar.Header) {
		// GNU's form holds any size in one block.
		h.Format, h.ModTime = tar.FormatGNU, time.Unix(0, 0)
		if err == nil {
			err = tar.NewWriter(io.NewOffsetWriter(w, size)).WriteHeader(&h)
		}
		size += block
	}
	for i := range members {
		m := &members[i]
		header(tar.Header{Typeflag: tar.TypeReg, Name: m.name, Size: m.size, Mode: modeOf(m.name)})
		m.offset = size
		if size = m.end(); m.linked() {
			header(tar.Header{Typeflag: tar.TypeLink, Name: blobName(m.digest), Linkname: m.name, Mode: modeOf(m.name)})
		}
	}
	if err == nil {
		_, err = w.WriteAt(make([]byte, trailer), size)
	}
	return err
}

// scan finds the members. It takes only what layOut writes, so that tar unpacks just what was verified.
func (f *File) scan() error {
	info, err := f.file.Stat()
	if err != nil {
		return err
	}
	if f.Size = info.Size(); !info.Mode().IsRegular() || f.Size < block {
		return f.foreign()
	}
	seen := map[string]bool{}
	for at := int64(0); ; {
		m, next, err := f.readMember(at)
		switch {
		case errors.Is(err, io.EOF) && len(f.members) > 1:
			return f.checkEnd(at)
		case at == 0 && m.name != v1.ImageLayoutFile, errors.Is(err, io.EOF):
			return f.foreign()
		case err != nil:
			return err
		case seen[m.name] || f.blobs[m.digest] != nil:
			return f.damaged("it holds %s twice", m.name)
		case len(f.members) == maxMembers:
			return manifests.Inputf("%s holds over %d files, which is a bundle's limit", f.Path, maxMembers)
		}
		f.members, seen[m.name], at = append(f.members, m), true, next
		f.blobs[m.digest] = io.NewSectionReader(f.file, m.offset, m.size)
	}
}

// readMember returns io.EOF at the tar's end.
func (f *File) readMember(at int64) (m member, next int64, err error) {
	h, err := f.readHeader(at)
	if err != nil {
		return m, 0, err
	}
	m = member{name: h.Name, offset: at + block, size: h.Size}
	if m.size > f.Size || m.end() > f.Size {
		return m, 0, f.cutOff()
	}
	next = m.end()
	blob := m.name
	switch {
	case m.name == v1.ImageLayoutFile:
		blob = blobName(digest.FromString(layoutText))
	case m.name == v1.ImageIndexFile && len(f.members) == 1 && m.size <= oci.MaxDocument:
		data := make([]byte, m.size)
		if _, err := f.file.ReadAt(data, m.offset); err != nil {
			return m, 0, err
		}
		if err := f.readIndex(data); err != nil {
			return m, 0, err
		}
		fallthrough
	case plainName.MatchString(m.name):
		link, err := f.readHeader(next)
		if err != nil && !errors.Is(err, io.EOF) {
			return m, 0, err
		}
		if err != nil || link.Typeflag != tar.TypeLink || link.Linkname != m.name || link.Size != 0 || link.Mode != h.Mode {
			return m, 0, f.damaged("%s has no digest", m.name)
		}
		blob, next = link.Name, next+block
	}
	hex, isBlob := strings.CutPrefix(blob, blobFolder)
	m.digest = digest.NewDigestFromEncoded(digest.SHA256, hex)
	switch {
	case len(f.members) == 1 && m.name != v1.ImageIndexFile:
		err = f.foreign()
	case !isBlob || m.digest.Validate() != nil || h.Typeflag != tar.TypeReg || h.Mode != modeOf(m.name):
		err = f.damaged("it holds %.100q, which Kiln did not write", m.name)
	case m.name == v1.ImageIndexFile && m.digest != f.ID:
		err = f.damaged("its index does not match its digest")
	}
	return m, next, err
}

func (f *File) readHeader(at int64) (*tar.Header, error) {
	raw := make([]byte, block)
	if _, err := f.file.ReadAt(raw, at); errors.Is(err, io.EOF) {
		return nil, f.cutOff()
	} else if err != nil {
		return nil, err
	}
	if isZero(raw) {
		return nil, io.EOF
	}
	// Given one block, the reader fails on the kinds of header that amend the next.
	h, err := tar.NewReader(bytes.NewReader(raw)).Next()
	if err != nil || !checksumField.Match(raw[148:156]) {
		return nil, f.damaged("there is no tar header at byte %d", at)
	}
	return h, nil
}

func (f *File) checkEnd(at int64) error {
	switch {
	case f.Size < at+trailer:
		return f.cutOff()
	case f.Size > at+trailer:
		return f.damaged("its content ends at byte %d of %d", at, f.Size)
	}
	return f.checkZeros(at, f.Size)
}

func (f *File) checkZeros(from, to int64) error {
	raw := make([]byte, to-from)
	if _, err := f.file.ReadAt(raw, from); err != nil {
		return err
	}
	if !isZero(raw) {
		return f.damaged("the padding at byte %d is not empty", from)
	}
	return nil
}

func (f *File) cutOff() error {
	return manifests.Inputf("%s is cut off after %d bytes; copy it again, to a disk with room that is not FAT32, whose files end at 4 GiB", f.Path, f.Size)
}

func isZero(b []byte) bool { return len(bytes.TrimLeft(b, "\x00")) == 0 }
