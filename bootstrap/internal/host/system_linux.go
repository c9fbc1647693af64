package host

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// maxHostname is the kernel's limit. Node names may be longer.
const maxHostname = 64

// SetHostname names the machine, now and at later boots.
func SetHostname(name string) error {
	if len(name) > maxHostname {
		name, _, _ = strings.Cut(name, ".")
	}
	if _, err := WriteFile("/etc/hostname", []byte(name+"\n"), 0o644); err != nil {
		return err
	}
	return unix.Sethostname([]byte(name))
}

// BootID differs from one boot to the next.
func BootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}

// StepClock moves the clock by offset, unless a time server keeps it.
func StepClock(offset time.Duration) (stepped bool, err error) {
	var timex unix.Timex
	if _, err := unix.Adjtimex(&timex); err == nil && timex.Status&unix.STA_UNSYNC == 0 {
		return false, nil
	}
	now := unix.NsecToTimeval(time.Now().Add(offset).UnixNano())
	if err := unix.Settimeofday(&now); err != nil {
		return false, fmt.Errorf("the clock is %s off the rendezvous' and cannot be set: %w", offset.Abs().Round(time.Second), err)
	}
	return true, nil
}

// SyncFilesystem puts all that was written to path's file system on the disk.
func SyncFilesystem(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Syncfs(int(f.Fd()))
}
