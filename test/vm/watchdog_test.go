//go:build vm

package vm

import (
	"os"
	"testing"

	"github.com/kiln/kiln/bootstrap/lab/qemu"
	"github.com/kiln/kiln/test/harness"
)

func TestWatchdogResetsAFrozenMachine(t *testing.T) {
	boots.Enter(t)
	disk := build(t, harness.New(t, plain), "raw")
	harness.Must(t, os.Truncate(disk, 10*gib))
	// As on any machine, udev loads the driver only after systemd has started.
	args := append([]string{"systemd.wants=systemd-udev-trigger.service", "systemd.wants=systemd-udevd.service", "systemd.crash_action=freeze"}, onlyShell...)
	m := start(t, qemu.Config{Watchdog: true, KernelArgs: args, Drives: []qemu.Drive{{Path: disk}}})
	m.wantOutput("for i in $(seq 60); do grep -qs ^active /sys/class/watchdog/*/state && break; sleep 1; done; echo $(cat /sys/class/watchdog/*/{state,timeout})", "active 60")
	m.run("kill -ABRT 1")
	m.expect(booted)
}
