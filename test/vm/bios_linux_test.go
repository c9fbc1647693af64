//go:build vm

package vm

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab/qemu"
	"github.com/kiln/kiln/bootstrap/node/slot"
	"github.com/kiln/kiln/test/harness"
)

// As in TestTrial, the test stages and keeps the images.
func TestTrialByBIOS(t *testing.T) {
	upgrades.Enter(t)
	p := harness.New(t, plain)
	disk := build(t, p, "raw")
	panics, next := newSuccessor(t, p, disk, "--set", panicking), newSuccessor(t, p, disk, "--set", "image.kernel.args=['two=$a;b*']")
	harness.Must(t, os.Truncate(disk, 10*gib))
	one, two, loop := next.one, next.two, attachLoop(t, disk)
	config := qemu.Config{BIOS: true, KernelArgs: onlyShell, Drives: []qemu.Drive{{Path: disk}}}
	endsIn(start(t, config), one)

	panics.try(t, loop, time.Hour)
	m := start(t, config)
	m.expect("Kernel panic - not syncing")
	m.expect("kiln: starting /EFI/Linux/kiln_1_")
	endsIn(m, one)
	panics.wantFailure(t, loop, "did not get as far as its disk")

	next.try(t, loop, time.Hour)
	m = start(t, config)
	m.expect("this image is on trial")
	m.expect("kiln: root " + two.RootHash.String()[:12])
	m.wantOutput("echo /sys/firmware/ef* $(ls /sys/block/dm-0/slaves) $(findmnt -no SOURCE /)", "/sys/firmware/ef* vda4 vda5 /dev/dm-0")
	m.wantOutput("cat /proc/cmdline", " two=$a;b* ")
	harness.Must(t, m.PowerOff())
	harness.Must(t, slot.OnDisk(loop, two).Keep())

	config.Screen = screenSocket(t)
	m = start(t, config)
	m.expect(`kiln: starting /EFI/Linux/kiln_\d+_` + two.RootHash.String()[:16] + `\.efi`)
	// A key that is held repeats, so the BIOS sees it however late it starts.
	keys := openMonitor(t, config.Screen)
	keys.do("sendkey shift%s 200", strings.Repeat("-shift", 150))
	keys.do("system_reset")
	m.expect("kiln: starting /EFI/Linux/kiln_1_")
}

// The disk is on a controller that only the manifest's driver knows.
func TestMetalInstallsByBIOS(t *testing.T) {
	boots.Enter(t)
	iso := build(t, harness.New(t, plain+"image: {kernel: {flavor: metal, drivers: [sym53c8xx]}}\n"), "iso")
	target := qemu.Drive{Path: blankDisk(t, 20*gib), Bus: qemu.LSI, Serial: "TARGET"}
	for _, medium := range []qemu.Drive{{Path: iso, Bus: qemu.USB}, {Path: iso, Bus: qemu.CDROM}} {
		m := start(t, qemu.Config{BIOS: true, Drives: []qemu.Drive{medium, target}})
		m.expect("installer for image")
		if medium.Bus == qemu.CDROM {
			m.expect(`Install to which disk\? `)
			m.enter("TARGET")
			m.expect("installed on .*serial TARGET")
		}
		harness.Must(t, m.PowerOff())
	}
	m := start(t, qemu.Config{BIOS: true, Drives: []qemu.Drive{target}})
	m.expect("serial TARGET")
	m.expect(booted)
	harness.Must(t, m.PowerOff())

	start(t, qemu.Config{Drives: []qemu.Drive{{Path: iso, Bus: qemu.CDROM}}}).expect("installer for image")
}
