//go:build vm

package vm

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/lab/qemu"
	"github.com/kiln/kiln/test/harness"
)

// One disk's life: too small, first boot, enlarged, and at last damaged.
func TestState(t *testing.T) {
	boots.Enter(t)
	p := harness.New(t, plain+"rendezvous: {urls: ['https://198.18.0.1:7443']}\n")
	disk := build(t, p, "raw")
	p.Run("render", "--role", "worker", "--seed", "seed.img")
	boot := func(size int64) *machine {
		harness.Must(t, os.Truncate(disk, size))
		return start(t, qemu.Config{KernelArgs: onlyShell, Drives: []qemu.Drive{{Path: disk, Bus: qemu.NVMe}, {Path: p.Path("seed.img"), Bus: qemu.CDROM}}})
	}

	m := boot(8 * gib)
	m.expect(`cannot boot: the disk /dev/nvme0n1 .* is too small: this image needs at least 9 GiB`)
	harness.Must(t, m.PowerOff())

	m = boot(9 * gib)
	m.expect("first boot: adding slot B and 2.4 GiB of state")
	m.wantOutput("echo $(findmnt -no SOURCE,FSTYPE /)", "/dev/dm-0 squashfs")
	m.wantOutput("mount -o remount,rw /; touch /usr/new", "Read-only file system")
	m.wantOutput("echo x > /dev/dm-0", "not permitted")
	m.wantOutput("cat /run/cloud-init/cloud.cfg", "NoCloud")
	id := m.run("touch /{etc,var,opt,home,root,tmp}/mark; cat /etc/machine-id")
	m.enter("systemctl poweroff")
	m.expect("reboot: Power down")
	harness.Must(t, m.Wait())

	m = boot(30 * gib)
	m.expect("the state has grown to 23.4 GiB")
	m.wantOutput("echo /*/mark end", "/etc/mark /home/mark /opt/mark /root/mark /var/mark end")
	m.wantOutput("cat /etc/machine-id", id)
	m.wantOutput("df -h /var", " 23G")
	if len(id) != 32 || strings.Contains(m.printed(), "not clean") {
		t.Errorf("the machine id is %q, or the shutdown was not clean", id)
	}
	harness.Must(t, m.PowerOff())

	const stateStart = 6721 << 20
	overwrite(t, disk, stateStart, make([]byte, 4096))
	m = boot(30 * gib)
	m.expect("cannot boot: the state on /dev/nvme0n1p6 is damaged")
	if strings.Contains(m.printed(), "first boot") {
		t.Error("a damaged state was formatted")
	}
}

func TestQcow2Boots(t *testing.T) {
	boots.Enter(t)
	disk := build(t, harness.New(t, plain), "qcow2")
	m := start(t, qemu.Config{Drives: []qemu.Drive{{Path: disk, Format: "qcow2"}}})
	m.expect(`on /dev/vda \(20.0 GiB`)
	m.expect(booted)
}

func TestArm64BootsToKilnBoot(t *testing.T) {
	boots.Enter(t)
	disk := build(t, harness.New(t, plain), "qcow2", "--arch", "arm64")
	m := start(t, qemu.Config{Arch: "arm64", Drives: []qemu.Drive{{Path: disk, Format: "qcow2"}}})
	m.expect(booted)
	m.expect(`kiln-boot\[\d+\]: .*\n`)
}

func TestFlippedByteFailsTheRead(t *testing.T) {
	boots.Enter(t)
	// Noise is stored uncompressed, so that only dm-verity can notice the change.
	noise := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	p := harness.New(t, plain+"image: {layers: [./noise]}\n")
	harness.Must(t, os.MkdirAll(p.Path("noise/files/usr/share"), 0o755))
	harness.Must(t, os.WriteFile(p.Path("noise/layer.yaml"), []byte("apiVersion: kiln/v1\n"), 0o644))
	harness.Must(t, os.WriteFile(p.Path("noise/files/usr/share/noise"), noise, 0o644))
	disk := build(t, p, "raw")

	image, err := os.ReadFile(disk)
	harness.Must(t, err)
	at := bytes.Index(image, noise[3<<20:][:64])
	if at < 0 {
		t.Fatal("the noise is not in the image as it is")
	}
	overwrite(t, disk, int64(at), []byte{image[at] ^ 1})
	harness.Must(t, os.Truncate(disk, 20*gib))

	m := start(t, qemu.Config{KernelArgs: onlyShell, Drives: []qemu.Drive{{Path: disk}}})
	m.wantOutput("head -c 1000000 /usr/share/noise | wc -c", "1000000")
	m.wantOutput("cat /usr/share/noise > /dev/null", "Input/output error")
	if !strings.Contains(m.printed(), "is corrupted") {
		t.Error("dm-verity did not report the block")
	}
}

func TestSecureBoot(t *testing.T) {
	boots.Enter(t)
	p := harness.New(t, plain)
	p.Run("secureboot", "keys", "keys")
	firmware := t.TempDir()
	boot := func(disk string) *machine {
		return start(t, qemu.Config{SecureBoot: true, Dir: firmware, KernelArgs: onlyShell, Drives: []qemu.Drive{{Path: disk, Format: "qcow2"}}})
	}

	// The firmware starts in setup mode, and the image enrols its keys.
	m := boot(build(t, p, "qcow2", "--secure-boot", "keys"))
	m.wantOutput("dmesg | grep -i 'secure boot'", "Secure boot enabled")
	// An upgrade reads these to judge the next kernel image.
	m.wantOutput("cd /sys/firmware/efi/efivars; od -An -j4 -tu1 SecureBoot-8be4df61*; cd /", "1")
	m.wantOutput("wc -c < /sys/firmware/efi/efivars/db-d719b2cb*", fmt.Sprint(4+len(readFile(t, p.Path("keys/db.esl")))))
	harness.Must(t, m.PowerOff())

	m = boot(build(t, p, "qcow2"))
	m.expect("failed to load .*(Access Denied|Security Violation)")
	if strings.Contains(m.printed(), "kiln:") {
		t.Error("the unsigned image ran")
	}
}
