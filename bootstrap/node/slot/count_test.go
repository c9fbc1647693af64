package slot

import (
	"testing"
	"time"

	"github.com/kiln/kiln/builder/osimage"
)

func TestATryThatTheFirmwareCouldNotCountIsCounted(t *testing.T) {
	old, im := newImage(t, noise(0, osimage.BlockSize), nil), newImage(t, noise(1, osimage.BlockSize), nil)
	for _, want := range []*testImage{old, im} {
		d := newDrive(t, old)
		must(t, im.stageOn(t, d.machine(old)))
		must(t, d.machine(old).Arm(im.RootHash.String(), time.Hour))
		// The new image runs, and its kernel image still has a try left.
		must(t, d.machine(im).Note("in the initrd"))
		if want == im {
			must(t, d.machine(im).Keep())
		}
		if got, err := d.boot(t, old, im); err != nil || got != want {
			t.Errorf("kept is %v, and the other image boots: %v", want == im, err)
		}
	}
}
