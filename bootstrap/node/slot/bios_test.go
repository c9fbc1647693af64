package slot

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	builddisk "github.com/kiln/kiln/builder/format/disk"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/osimage/bios"
)

func newBIOSImage(t *testing.T, seed byte) *testImage {
	return newImage(t, noise(seed, 8*osimage.BlockSize), nil, func(p *builddisk.Parts) { p.BIOS = noise(seed, 20*sector) })
}

func TestGRUBCountsInItsFile(t *testing.T) {
	one, two := newBIOSImage(t, 1), newBIOSImage(t, 2)
	d := newDrive(t, one)
	old := d.machine(one)
	wantIdle := func(want protocol.IdleState) {
		t.Helper()
		if s, err := old.Status(); err != nil || s.IdleState != want {
			t.Fatalf("got %+v, %v; want %s", s, err, want)
		}
	}
	try := func() {
		must(t, two.stageOn(t, old))
		must(t, old.Arm(two.RootHash.String(), time.Minute))
		wantIdle(protocol.IdleArmed)
	}
	try()
	opened, err := d.open(one.RootHash)
	must(t, err)
	must(t, opened.esp.Add(bios.TriedFile, bytes.Replace(bios.Untried(), []byte("tried=0"), []byte("tried=3"), 1)))
	wantIdle(protocol.IdleFailed)
	// The same image again must not get the generation that has had its try.
	try()
}

func TestBIOSRefusesAnImageForUEFIAlone(t *testing.T) {
	one := newBIOSImage(t, 1)
	m := newDrive(t, one).machine(one)
	m.system = fstest.MapFS{"proc/cmdline": {Data: []byte("quiet " + bios.Arg + "\n")}}
	if err := newImage(t, noise(2, osimage.BlockSize), nil).stageOn(t, m); !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), "starts by BIOS") {
		t.Errorf("got %v", err)
	}
	must(t, newBIOSImage(t, 3).stageOn(t, m))
}
