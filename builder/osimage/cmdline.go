package osimage

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
)

// Kiln's keys on the kernel command line. Plain roothash= would wake systemd's
// own verity generator.
const (
	keyVersion  = "kiln.layout"
	keyRootHash = "kiln.roothash"
	keyRootSize = "kiln.rootsize"
	keySlot     = "kiln.slot"
)

// Boot is what the kernel command line tells the initrd.
type Boot struct {
	RootHash RootHash
	// RootSize is the number of bytes that the hash covers, a multiple of BlockSize.
	RootSize int64
	// Slot is the size of a root partition, for NewPlan.
	Slot int64
}

// Cmdline returns the kernel command line for amd64 or arm64.
func (b Boot) Cmdline(arch string) string {
	// The last console is /dev/console. Serial lines are slow, hence quiet.
	consoles := "console=tty0 console=ttyS0,115200"
	if arch == "arm64" {
		consoles += " console=ttyAMA0,115200"
	}
	return fmt.Sprintf("%s=%d %s=%s %s=%d %s=%d %s quiet panic=10 systemd.gpt_auto=0",
		keyVersion, Version, keyRootHash, b.RootHash, keyRootSize, b.RootSize, keySlot, b.Slot, consoles)
}

// ParseCmdline reads a kernel command line. As in the kernel, a key's last value counts.
func ParseCmdline(cmdline string) (Boot, error) {
	values := map[string]string{}
	for _, word := range strings.Fields(cmdline) {
		key, value, _ := strings.Cut(word, "=")
		values[key] = value
	}
	bad := func(key string) (Boot, error) {
		return Boot{}, fmt.Errorf("the kernel command line has no valid %s (it is %q)", key, values[key])
	}
	multiple := func(key string, unit int64) int64 {
		n, err := strconv.ParseInt(values[key], 10, 50)
		if err != nil || n < 0 || n%unit != 0 {
			return 0
		}
		return n
	}
	version := multiple(keyVersion, 1)
	hash, err := hex.DecodeString(values[keyRootHash])
	b := Boot{RootSize: multiple(keyRootSize, BlockSize), Slot: multiple(keySlot, MiB)}
	switch {
	case version == 0:
		return bad(keyVersion)
	case version > Version:
		return Boot{}, fmt.Errorf("the disk has layout %d and this Kiln knows up to %d; use a newer Kiln", version, Version)
	case err != nil || len(hash) != len(b.RootHash):
		return bad(keyRootHash)
	case b.Slot == 0:
		return bad(keySlot)
	case b.RootSize == 0 || b.RootSize > b.Slot:
		return bad(keyRootSize)
	}
	b.RootHash = RootHash(hash)
	return b, nil
}

// VerityTable returns the parameters of the dm-verity target for two devices,
// which spans RootSize/SectorSize sectors. The tree has no salt and starts one
// block in, after a superblock that the node need not trust or read.
func (b Boot) VerityTable(dataDevice, hashDevice string) string {
	return fmt.Sprintf("1 %s %s %d %[3]d %d 1 sha256 %s -", dataDevice, hashDevice, BlockSize, b.RootSize/BlockSize, b.RootHash)
}
