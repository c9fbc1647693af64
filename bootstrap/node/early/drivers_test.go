package early

import (
	"errors"
	"slices"
	"testing"

	"github.com/kiln/kiln/builder/osimage"
)

func TestDriversLoadByDeviceOnceAndInOrder(t *testing.T) {
	var loaded []string
	d := &drivers{tried: map[string]bool{}, all: []osimage.Driver{
		{Name: "scsi_mod"},
		{Name: "sd_mod", After: []string{"scsi_mod"}, Devices: []string{"scsi:t-0x00*"}},
		{Name: "sr_mod", After: []string{"scsi_mod"}, Devices: []string{"scsi:t-0x05*"}},
		{Name: "uas", After: []string{"scsi_mod"}, Devices: []string{"usb:v*d0[1-3]*"}},
		{Name: "board", Devices: []string{"dmi:*:rnX:*"}},
	}, insert: func(name string) error {
		if loaded = append(loaded, name); name == "board" {
			return errors.New("bad signature")
		}
		return nil
	}}
	for _, device := range []string{"scsi:t-0x00", "pci:v1", "usb:v1d02", "scsi:t-0x00", "dmi:bd01/02/2020:rnX:"} {
		d.loadFor(device)
	}
	d.load("built_in", "sd_mod")
	if want := []string{"scsi_mod", "sd_mod", "uas", "board"}; !slices.Equal(loaded, want) {
		t.Errorf("loaded %v, want %v", loaded, want)
	}
	wantError(t, d.explain(errors.New("no disk")), "no disk\nthe driver board did not load: bad signature")
}
