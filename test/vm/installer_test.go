//go:build vm

package vm

import (
	"io"
	"os"
	"testing"

	"github.com/kiln/kiln/bootstrap/lab/qemu"
	"github.com/kiln/kiln/test/harness"
)

const precious = "somebody's data"

func usedDisk(t *testing.T) string {
	path := blankDisk(t, 20*gib)
	overwrite(t, path, 0, []byte(precious))
	return path
}

func wantUntouched(t *testing.T, path string) {
	f, err := os.Open(path)
	harness.Must(t, err)
	defer f.Close()
	if got, _ := io.ReadAll(io.LimitReader(f, int64(len(precious)))); string(got) != precious {
		t.Errorf("a disk that held data now starts with %q", got)
	}
}

func TestInstallerFromCD(t *testing.T) {
	boots.Enter(t)
	iso, used, blank := build(t, harness.New(t, plain), "iso"), usedDisk(t), blankDisk(t, 20*gib)
	m := start(t, qemu.Config{
		KernelArgs: []string{"kiln.install.disk=USED"},
		Drives:     []qemu.Drive{{Path: iso, Bus: qemu.CDROM}, {Path: used, Serial: "USED"}, {Path: blank, Bus: qemu.NVMe}, {Path: blankDisk(t, gib), Serial: "SMALL"}},
	})
	m.expect(`not installed: the disk /dev/vda .* holds data; add kiln.install.wipe=yes`)
	answer := func(question, text string) {
		m.expect(question)
		m.enter(text)
	}
	const which = `Install to which disk\? `
	answer(which, "sr0")
	m.expect(`"sr0" is not a disk to install to`)
	answer(which, "SMALL")
	m.expect("is too small")
	answer(which, "/dev/vda")
	answer("holds data. Type wipe to destroy it all: ", "yes")
	answer(which, "nvme0n1")
	m.expect("installed on /dev/nvme0n1")
	harness.Must(t, m.PowerOff())
	wantUntouched(t, used)

	start(t, qemu.Config{Drives: []qemu.Drive{{Path: blank, Bus: qemu.NVMe}}}).expect(booted)
}

func TestInstallerFromUSBStick(t *testing.T) {
	boots.Enter(t)
	iso := build(t, harness.New(t, plain+"image: {kernel: {flavor: metal}}\n"), "iso")
	target, other := usedDisk(t), usedDisk(t)
	drives := []qemu.Drive{{Path: iso, Bus: qemu.USB}, {Path: other, Bus: qemu.SATA}, {Path: target, Bus: qemu.SATA, Serial: "TARGET"}}
	m := start(t, qemu.Config{KernelArgs: []string{"kiln.install.disk=TARGET", "kiln.install.wipe=yes"}, Drives: drives})
	m.expect("installed on .*serial TARGET")
	m.expect("reboot: Power down")
	harness.Must(t, m.Wait())
	wantUntouched(t, other)

	// The stick stays in, and must not be taken for the root.
	m = start(t, qemu.Config{Drives: []qemu.Drive{drives[2], drives[0]}})
	m.expect("serial TARGET")
	m.expect(booted)
}
