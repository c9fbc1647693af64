package host

import (
	"fmt"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/builder/osimage"
)

// mapperRequest is a device-mapper ioctl with room for one target.
type mapperRequest struct {
	unix.DmIoctl
	target     unix.DmTargetSpec
	parameters [512]byte
}

// OpenVerity maps a read-only dm-verity device and returns its path.
func OpenVerity(name string, size int64, parameters string) (path string, err error) {
	// Resuming is DM_DEV_SUSPEND without its flag.
	for _, request := range []uintptr{unix.DM_DEV_CREATE, unix.DM_TABLE_LOAD, unix.DM_DEV_SUSPEND} {
		r := &mapperRequest{DmIoctl: unix.DmIoctl{Flags: unix.DM_READONLY_FLAG}}
		if request == unix.DM_TABLE_LOAD {
			r.Target_count, r.target.Length = 1, uint64(size/osimage.SectorSize)
			copy(r.target.Target_type[:], "verity")
			copy(r.parameters[:], parameters)
		}
		if err := r.send(request, name); err != nil {
			return "", fmt.Errorf("opening dm-verity with %q: %w", parameters, err)
		}
		path = fmt.Sprintf("/dev/dm-%d", unix.Minor(r.Dev))
	}
	return path, nil
}

// BelowVerity lists, as folders of sysfs, the partitions under the dm-verity device that holds path. It lists none
// in a container. On a node, Kiln maps no other kind of device under the image's files.
func BelowVerity(path string) []string {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return nil
	}
	below, _ := filepath.Glob(fmt.Sprintf("/sys/dev/block/%d:%d/slaves/*", unix.Major(st.Dev), unix.Minor(st.Dev)))
	return below
}

// ReleaseVerity has the kernel remove the device once nothing uses it.
func ReleaseVerity(name string) error {
	return (&mapperRequest{DmIoctl: unix.DmIoctl{Flags: unix.DM_DEFERRED_REMOVE}}).send(unix.DM_DEV_REMOVE, name)
}

func (r *mapperRequest) send(request uintptr, name string) error {
	control, err := os.OpenFile("/dev/mapper/control", os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("the kernel has no device mapper: %w", err)
	}
	defer control.Close()
	r.Version, r.Data_size, r.Data_start = [3]uint32{unix.DM_VERSION_MAJOR}, uint32(unsafe.Sizeof(*r)), uint32(unsafe.Offsetof(r.target))
	copy(r.Name[:], name)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, control.Fd(), request, uintptr(unsafe.Pointer(r))); errno != 0 {
		return errno
	}
	return nil
}

// Partition returns the device at an index of the table of a disk such as vda.
func Partition(disk string, index int) string {
	if last := disk[len(disk)-1]; last >= '0' && last <= '9' {
		disk += "p"
	}
	return fmt.Sprintf("/dev/%s%d", disk, index+1)
}
