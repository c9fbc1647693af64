package stage

import "golang.org/x/sys/unix"

// evict drops a file from the kernel's page cache, so that its replacement is written into the same memory.
// In a VM, memory that has lain free can take ten times as long to fill.
func evict(path string) {
	if fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED)
		_ = unix.Close(fd)
	}
}
