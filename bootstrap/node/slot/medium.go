package slot

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/kiln/kiln/builder/osimage"
)

// medium holds the slots: the boot disk, or the container lab's stand-in for it.
type medium interface {
	io.Closer
	kernels() folder
	running() slot
	idle() slot
	// vacate is called before the idle slot gets another image.
	vacate() error
	// label makes the idle slot the one in which an image's kernel finds its root.
	label(osimage.RootHash) error
	// mount mounts the idle root, given the name of its kernel image.
	mount(kernel, dir string) error
}

// folder holds kernel images, as esp.Folder does.
type folder interface {
	Names() []string
	Read(name string) ([]byte, error)
	Room(without ...string) (int64, error)
	Add(name string, data []byte) error
	Rename(from, to string) error
	Remove(name string) error
}

type device interface {
	io.ReaderAt
	io.WriterAt
	// Sync also forgets what is cached, so that the next read is of the disk itself.
	Sync() error
}

// partition is a range of a device.
type partition struct {
	device
	start, size int64
}

func (p partition) ReadAt(b []byte, at int64) (int, error) {
	return io.NewSectionReader(p.device, p.start, p.size).ReadAt(b, at)
}

func (p partition) WriteAt(b []byte, at int64) (int, error) {
	if at < 0 || at+int64(len(b)) > p.size {
		return 0, fmt.Errorf("%d bytes at %d are outside the partition", len(b), at)
	}
	return p.device.WriteAt(b, p.start+at)
}

type slot struct {
	root, verity partition
	label        osimage.RootHash
}

// record is what two images tell each other about a trial. It is JSON in the last block
// of the slot's verity partition, which an initrd can write without a root or a state.
// A record that is torn, or of a later format, counts as empty.
type record struct {
	Version int `json:"version"`
	// Image is the root hash of what the slot holds, or is being given.
	Image string `json:"image"`
	// Patience is in seconds.
	Patience float64 `json:"patience,omitempty"`
	Note     string  `json:"note,omitempty"`
	// Verdict says why the trial was given up.
	Verdict string `json:"verdict,omitempty"`
}

const (
	recordVersion = 1
	recordSize    = osimage.BlockSize
	maxText       = 600
)

func (s slot) record() (r record) {
	block := make([]byte, recordSize)
	_, err := s.verity.ReadAt(block, s.verity.size-recordSize)
	if err != nil || json.Unmarshal(bytes.TrimRight(block, "\x00"), &r) != nil || r.Version != recordVersion {
		return record{}
	}
	return r
}

func (s slot) save(r record) error {
	r.Version, r.Note, r.Verdict = recordVersion, oneLine(r.Note), oneLine(r.Verdict)
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // No byte then takes more than two, and the record fits.
	if err := encoder.Encode(r); err != nil {
		return err
	}
	block := make([]byte, recordSize)
	copy(block, text.Bytes())
	if _, err := s.verity.WriteAt(block, s.verity.size-recordSize); err != nil {
		return err
	}
	return s.verity.Sync()
}

func oneLine(text string) string {
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r <= ' ' }), " ")
	return strings.ToValidUTF8(text[:min(len(text), maxText)], "")
}

// failure says why a trial that was not kept ended.
func (r record) failure() string {
	switch {
	case r.Verdict != "":
		return r.Verdict
	case r.Note != "":
		return "the machine restarted before the new image was kept; the last news: " + r.Note
	}
	return "the new image did not get as far as its disk: its kernel panicked or lacks the disk's driver, or the firmware refused it; the console shows which"
}
