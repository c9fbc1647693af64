package stage

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// createUnnamed fails where the file system cannot, or where there is no /proc to link from.
func createUnnamed(dir, name string) (*os.File, bool) {
	fd, err := unix.Open(dir, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o666)
	if err != nil {
		return nil, false
	}
	if _, err := os.Stat(procPath(fd)); err != nil {
		_ = unix.Close(fd)
		return nil, false
	}
	return os.NewFile(uintptr(fd), name), true
}

func link(f *os.File, path string) error {
	if err := unix.Linkat(unix.AT_FDCWD, procPath(int(f.Fd())), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW); err != nil {
		return &os.PathError{Op: "link", Path: path, Err: err}
	}
	return nil
}

// evict drops a file from the kernel's page cache, so that its replacement is written into the same memory.
// In a VM, memory that has lain free can take ten times as long to fill.
func evict(path string) {
	if fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED)
		_ = unix.Close(fd)
	}
}
