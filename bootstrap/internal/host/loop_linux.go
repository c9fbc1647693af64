package host

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// MountSquashfs mounts a file.
func MountSquashfs(image, target string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	loop, err := attachLoop(image)
	if err != nil {
		return fmt.Errorf("attaching %s to a loop device: %w", image, err)
	}
	defer loop.Close()
	// Not every kernel can decompress on several cores.
	if unix.Mount(loop.Name(), target, "squashfs", unix.MS_RDONLY, "threads=multi") == nil {
		return nil
	}
	if err := unix.Mount(loop.Name(), target, "squashfs", unix.MS_RDONLY, ""); err != nil {
		return fmt.Errorf("mounting %s: %w; the host's kernel needs squashfs with zstd, or pass --driver vm", image, err)
	}
	return nil
}

// openDevice makes the device's file if a container's /dev lacks it.
func openDevice(class, name string) (*os.File, error) {
	path := "/dev/" + name
	if !Exists(path) {
		var major, minor uint32
		number, _ := os.ReadFile("/sys/class/" + class + "/" + name + "/dev")
		if _, err := fmt.Sscanf(string(number), "%d:%d", &major, &minor); err == nil {
			kind := map[string]uint32{"misc": unix.S_IFCHR, "block": unix.S_IFBLK}[class]
			_ = unix.Mknod(path, kind|0o600, int(unix.Mkdev(major, minor))) // Opening it tells.
		}
	}
	return os.Open(path)
}

// attachLoop returns a device that the kernel frees once nothing uses it.
func attachLoop(image string) (*os.File, error) {
	backing, err := os.Open(image)
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	control, err := openDevice("misc", "loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_READ_ONLY}}
	for range 100 {
		n, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		loop, err := openDevice("block", fmt.Sprint("loop", n))
		if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(loop.Fd()), &config); err == nil {
			return loop, nil
		}
		loop.Close()
		// Busy means that another process took the free device first.
		if !errors.Is(err, unix.EBUSY) {
			return nil, err
		}
	}
	return nil, unix.EBUSY
}
