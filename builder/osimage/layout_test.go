package osimage

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"reflect"
	"strings"
	"testing"
)

// Deployed nodes depend on these values, so they can never change.
func TestVersion1IsFixed(t *testing.T) {
	want := Plan{
		ESP: Span{1 * MiB, 512 * MiB}, VerityA: Span{513 * MiB, 32 * MiB}, RootA: Span{545 * MiB, 3 * GiB},
		VerityB: Span{3617 * MiB, 32 * MiB}, RootB: Span{3649 * MiB, 3 * GiB}, StateStart: 6721 * MiB,
	}
	if got := NewPlan(3 * GiB); got != want {
		t.Errorf("%+v", got)
	}
	b, err := ParseCmdline("kiln.layout=1 kiln.roothash=" + strings.Repeat("ab", 32) + " kiln.rootsize=8192 kiln.slot=3221225472\n")
	if got := b.VerityTable("d", "h"); err != nil || got != "1 d h 4096 4096 2 1 sha256 "+strings.Repeat("ab", 32)+" -" || b.Slot != 3*GiB {
		t.Errorf("%q, %v", got, err)
	}
}

func TestAFullSlotsHashTreeFits(t *testing.T) {
	for slot := int64(MiB); slot < 64*GiB; slot += MiB {
		size := int64(BlockSize)
		for blocks := slot / BlockSize; blocks > 1; size += blocks * BlockSize {
			blocks = (blocks + 127) / 128
		}
		if room := NewPlan(slot).VerityA.Size; size > room {
			t.Fatalf("a slot of %d needs %d and has %d", slot, size, room)
		}
	}
}

func TestCmdline(t *testing.T) {
	b := Boot{RootHash: RootHash{1, 2}, RootSize: BlockSize, Slot: GiB}
	line := b.Cmdline("arm64")
	if got, err := ParseCmdline(line); err != nil || got != b {
		t.Errorf("%+v, %v", got, err)
	}
	for word, want := range map[string]string{
		"kiln.layout=2": "use a newer Kiln", "kiln.layout=": "kiln.layout", "kiln.roothash=00": "kiln.roothash",
		"kiln.slot=-1048576": "kiln.slot", "kiln.rootsize=1": "kiln.rootsize", "kiln.rootsize=2147483648": "kiln.rootsize",
	} {
		if _, err := ParseCmdline(line + " " + word); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", word, err)
		}
	}
}

func TestATableSurvivesTheLossOfOneCopy(t *testing.T) {
	want := Table{Disk: GUID{1}, Code: BootCode{1, 439: 2}, Partitions: []Partition{
		{Type: TypeESP, GUID: GUID{2}, Label: LabelESP, Span: Span{MiB, MiB}, Attributes: 1 << 60},
		{},
		{Type: TypeState, GUID: GUID{3}, Label: "é", Span: Span{2 * MiB, MiB}},
	}}
	for _, sector := range []int64{512, 4096} {
		disk := make([]byte, 4*MiB)
		head, tail, err := want.Encode(int64(len(disk)), sector)
		if err != nil {
			t.Fatal(err)
		}
		copy(disk, head)
		copy(disk[len(disk)-len(tail):], tail)
		read := func() (Table, error) { return ReadTable(bytes.NewReader(disk), int64(len(disk)), sector) }
		for _, damage := range []int64{440, 2*sector + 40, sector + 40} {
			disk[damage]++
			if got, err := read(); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("damage at %d: %+v, %v", damage, got, err)
			}
		}
		disk[len(disk)-len(tail)]++
		if _, err := read(); !errors.Is(err, ErrNoTable) {
			t.Errorf("both copies damaged: %v", err)
		}
	}
}

var sampleTable = Table{Disk: GUID{1}, Partitions: []Partition{{Type: TypeESP, GUID: GUID{2}, Label: LabelESP, Span: Span{MiB, MiB}}}}

// A node rewrites a table whose bytes are not those that it would write, and a pulled disk must equal a built one.
func TestATableHasTheBytesOfTheFirstRelease(t *testing.T) {
	for _, c := range []struct {
		size, sector int64
		want         string
	}{{20 * GiB, 512, "589b637bf1729399"}, {20 * GiB, 4096, "717ea96c11195db8"}, {3000 * GiB, 512, "579b1bdb5f644360"}} {
		head, tail, err := sampleTable.Encode(c.size, c.sector)
		if got := fmt.Sprintf("%.8x", sha256.Sum256(append(head, tail...))); err != nil || got != c.want {
			t.Errorf("%+v: got %s, %v", c, got, err)
		}
	}
}

func TestAHeaderThatAsksTooMuchCountsAsDamaged(t *testing.T) {
	// The offsets are those of the entries' place, their number and their size.
	for _, field := range []int{76, 80, 84} {
		disk := make([]byte, 4*MiB)
		head, tail, err := sampleTable.Encode(int64(len(disk)), SectorSize)
		if err != nil {
			t.Fatal(err)
		}
		header := head[SectorSize:][:92]
		binary.LittleEndian.PutUint32(header[field:], 1<<32-1)
		clear(header[16:20])
		binary.LittleEndian.PutUint32(header[16:], crc32.ChecksumIEEE(header))
		copy(disk, head)
		copy(disk[len(disk)-len(tail):], tail)
		if got, err := ReadTable(bytes.NewReader(disk), int64(len(disk)), SectorSize); err != nil || !reflect.DeepEqual(got, sampleTable) {
			t.Errorf("field %d: %+v, %v", field, got, err)
		}
	}
}

func TestAFailedReadIsNotAMissingTable(t *testing.T) {
	if _, err := ReadTable(strings.NewReader(""), 4*MiB, SectorSize); err == nil || errors.Is(err, ErrNoTable) {
		t.Errorf("got %v", err)
	}
}
