// Package block is what early boot and the data disks both do to a block device.
package block

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/builder/osimage"
)

// Edge is how far from a disk's ends partition tables, RAID, LVM, LUKS, ZFS and
// Ceph keep the marks that they are known by.
const Edge = 4 * osimage.MiB

// ErrHoldsData says that a disk is not blank.
var ErrHoldsData = errors.New("holds data")

// Storage is a disk, or in tests a file that can lose power.
type Storage interface {
	io.ReaderAt
	io.WriterAt
	Sync() error
}

// Samples are a disk's two ends and 256 places between them.
func Samples(size int64) []osimage.Span {
	places := []osimage.Span{{Start: size - Edge, Size: Edge}, {Start: 0, Size: Edge}}
	for i := range int64(256) {
		places = append(places, osimage.Span{Start: size / 256 * i &^ (osimage.BlockSize - 1), Size: osimage.BlockSize})
	}
	return places
}

// CheckBlank wants every sector in the places to be zeros, or ones, as new flash may read.
func CheckBlank(disk io.ReaderAt, places ...osimage.Span) error {
	for _, place := range places {
		b := make([]byte, place.Size)
		if _, err := disk.ReadAt(b, place.Start); err != nil {
			return fmt.Errorf("cannot be read: %w", err)
		}
		for sector := range slices.Chunk(b, osimage.SectorSize) {
			if bytes.Count(sector, []byte{0}) != len(sector) && bytes.Count(sector, []byte{0xff}) != len(sector) {
				return ErrHoldsData
			}
		}
	}
	return nil
}

// TellKernel makes the kernel's partitions of an open disk those of a table, which need not be on the disk yet.
func TellKernel(disk *os.File, table osimage.Table) error {
	for i, p := range table.Partitions {
		device := host.Partition(filepath.Base(disk.Name()), i)
		text, _ := os.ReadFile("/sys/class/block/" + filepath.Base(device) + "/size") // The kernel may not have it yet.
		sectors, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		var op int32
		switch sectors * 512 {
		case p.Size:
			continue
		case 0:
			op = unix.BLKPG_ADD_PARTITION
		default:
			op = unix.BLKPG_RESIZE_PARTITION
		}
		part := unix.BlkpgPartition{Start: p.Start, Length: p.Size, Pno: int32(i + 1)}
		arg := unix.BlkpgIoctlArg{Op: op, Datalen: int32(unsafe.Sizeof(part)), Data: (*byte)(unsafe.Pointer(&part))}
		// EBUSY: the kernel's own scan of a new disk has just added it.
		if err := Ioctl(disk, unix.BLKPG, unsafe.Pointer(&arg)); err != nil && (op != unix.BLKPG_ADD_PARTITION || !errors.Is(err, unix.EBUSY)) {
			return fmt.Errorf("telling the kernel of %s: %w", device, err)
		}
	}
	return nil
}

// Ioctl is for the requests that package unix has no function for.
func Ioctl(f *os.File, request uintptr, arg unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), request, uintptr(arg)); errno != 0 {
		return errno
	}
	return nil
}
