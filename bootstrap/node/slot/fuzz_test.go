package slot

import (
	"bytes"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/oci/artifact"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

// FuzzRecord reads any block, and wants any news that is saved to come back.
func FuzzRecord(f *testing.F) {
	f.Add([]byte(`{"version":1,"image":"ab","patience":90,"note":"n"}`), "starting", "")
	f.Add([]byte(`{"version":2,"image":"ab"}`), strings.Repeat(`"`, 5000), strings.Repeat("\u2028", 5000))
	f.Add([]byte(`{"version":1,"patience":-1e300`), "a\x00\xff\n", strings.Repeat("\xff", 5000))
	f.Fuzz(func(t *testing.T, block []byte, note, verdict string) {
		d := &drive{size: recordSize, stored: map[int64][]byte{}, cached: map[int64][]byte{}}
		s := slot{verity: partition{d, 0, recordSize}}
		_, err := s.verity.WriteAt(block[:min(len(block), recordSize)], 0)
		must(t, err)
		if r := s.record(); r.failure() == "" || r.Version != recordVersion && r != (record{}) {
			t.Fatalf("it reads as %+v", r)
		}
		want := record{Version: recordVersion, Image: osimage.RootHash{}.String(), Patience: 90, Note: note, Verdict: verdict}
		must(t, s.save(want))
		want.Note, want.Verdict = oneLine(note), oneLine(verdict)
		if got := s.record(); got != want || !utf8.ValidString(got.failure()) {
			t.Fatalf("saved %+v, and read %+v", want, got)
		}
	})
}

// FuzzSignatureLists covers the firmware's db and dbx.
func FuzzSignatureLists(f *testing.F) {
	digest := noise(1, 32)
	for _, sizes := range [][]uint32{{76, 0, 48}, {0, 0, 48}, {76, 1 << 31, 48}, {76, 0, 0}, {1<<32 - 1, 0, 17}} {
		fields, err := binary.Append(nil, binary.LittleEndian, sizes)
		must(f, err)
		f.Add(slices.Concat(make([]byte, 16), fields, make([]byte, 16), digest))
	}
	signer := &x509.Certificate{Raw: noise(2, 32)}
	f.Fuzz(func(t *testing.T, lists []byte) {
		if listed(lists, signer, digest) && !bytes.Contains(lists, digest) && !bytes.Contains(lists, signer.Raw) {
			t.Fatal("it finds what is not there")
		}
	})
}

// FuzzKernel covers what a registry calls a kernel image.
func FuzzKernel(f *testing.F) {
	kernel := newImage(f, noise(1, osimage.BlockSize), nil).files[artifact.Kernel]
	f.Add(uint16(0), []byte{}, uint32(len(kernel)))
	f.Add(uint16(0x3c), []byte{0xff, 0xff, 0xff, 0x7f}, uint32(len(kernel)))
	f.Add(uint16(0x190), bytes.Repeat([]byte{0xff}, 40), uint32(4096))
	f.Fuzz(func(t *testing.T, at uint16, patch []byte, length uint32) {
		data := slices.Clone(kernel)
		copy(data[at%2048:], patch) // Where the headers are.
		file, boot, err := parseKernel(data[:min(int(length), len(data))])
		if err != nil {
			return
		}
		_, _ = file.Signer()
		_, _ = file.Signature()
		if again, err := osimage.ParseCmdline(boot.Cmdline("amd64")); err != nil || again != boot {
			t.Fatalf("it boots %+v, which reads back as %+v (%v)", boot, again, err)
		}
	})
}

// FuzzDisk damages the partition table, and the ESP's first sectors and folders.
func FuzzDisk(f *testing.F) {
	im := standInImage(f, "old")
	whole := newDrive(f, im)
	var used []int64
	for n, s := range whole.stored {
		if !bytes.Equal(s, blank[:]) {
			used = append(used, n)
		}
	}
	slices.Sort(used)
	for i := range used {
		f.Add(uint8(i), uint16(11), bytes.Repeat([]byte{byte(0xff * (i % 2))}, 40))
	}
	f.Fuzz(func(t *testing.T, which uint8, at uint16, patch []byte) {
		d := &drive{size: whole.size, stored: whole.stored, cached: map[int64][]byte{}}
		_, err := d.WriteAt(patch, used[int(which)%len(used)]*sector+int64(at%sector))
		must(t, err)
		if s, err := d.machine(im).Status(); err == nil && (s.Running != im.RootHash.String() || s.Size != slotSize) {
			t.Fatalf("the slots are %+v", s)
		}
	})
}

// FuzzSources takes an image's name and the registries' settings as the desired state carries them, and calls nobody.
func FuzzSources(f *testing.F) {
	f.Add("registry.example/os", []byte(`{"*": {"blocked": true}}`))
	f.Add("registry.example:5000/a/b", []byte(`{"registry.example:5000": {"mirrors": ["http://mirror.example/hub", "%"], "insecure": true}}`))
	f.Add("registry.example/os", []byte(`{"*": {"mirrors": ["https://mirror.example"], "mirrorsOnly": true}}`))
	f.Fuzz(func(t *testing.T, repository string, registries []byte) {
		var s Sources
		if json.Unmarshal(registries, &s.DesiredState.Cluster.Registries) != nil {
			return
		}
		sources, _ := s.of(protocol.Image{Repository: repository})
		all := s.DesiredState.Cluster.Registries
		if rule := all[manifests.AnyRegistry]; len(all) == 1 && (rule.Blocked && len(sources) > 0 || rule.MirrorsOnly && len(sources) > len(rule.Mirrors)) {
			t.Fatalf("under %s it would ask %v", registries, sources)
		}
	})
}
