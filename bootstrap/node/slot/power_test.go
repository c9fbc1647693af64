package slot

import (
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/need"
)

// reach does what the agent does, from any state, until the node has kept the image.
func reach(t *testing.T, d *drive, want *testImage, all []*testImage) error {
	for range 3 {
		running, err := d.boot(t, all...)
		if err != nil {
			return err
		}
		m := d.machine(running)
		if running == want {
			return m.Keep()
		}
		if err := want.stageOn(t, m); err != nil {
			return err
		}
		if err := m.Arm(want.RootHash.String(), time.Minute); err != nil {
			return err
		}
	}
	return errors.New("the image does not boot")
}

func TestPowerMayFailAtEveryWrite(t *testing.T) {
	var all []*testImage
	for seed := range byte(4) {
		all = append(all, newImage(t, noise(seed, 64*osimage.BlockSize), nil))
	}
	random := rand.New(rand.NewPCG(1, 2))
	start, cuts := newDrive(t, all[0]), 0
	// Into the empty slot, over the first image, back to the previous one, and over that of two upgrades ago.
	for _, want := range []*testImage{all[1], all[2], all[1], all[3]} {
		for cut := 1; ; cut++ {
			d := start.afterCut(random)
			d.cut = cut
			err := reach(t, d, want, all)
			if err == nil {
				start = d
				break
			} else if !errors.Is(err, errPower) {
				t.Fatalf("with a cut at step %d: %v", cut, err)
			}
			cuts++
			for range 2 {
				d.afterCut(random).bootable(t, all...)
			}
			d = d.afterCut(random)
			must(t, reach(t, d, want, all))
			d.afterCut(random).bootable(t, all...)
			if s, err := d.machine(want).Status(); err != nil || s.OnTrial {
				t.Fatalf("after a cut at step %d and another try: %+v, %v", cut, s, err)
			}
		}
	}
	t.Logf("cut the power at %d steps", cuts)
	checkESP(t, start)
}

func checkESP(t *testing.T, d *drive) {
	f, err := os.Create(filepath.Join(t.TempDir(), "esp"))
	must(t, err)
	defer f.Close()
	const size = 260 * osimage.MiB
	must(t, f.Truncate(size))
	for n, data := range d.stored {
		if at := n*sector - osimage.MiB; at >= 0 && at < size {
			_, err := f.WriteAt(data, at)
			must(t, err)
		}
	}
	if out, err := exec.Command(need.Tool(t, "fsck.vfat"), "-n", f.Name()).CombinedOutput(); err != nil {
		t.Errorf("fsck.vfat: %v\n%s", err, out)
	}
}
