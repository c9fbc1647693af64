package osimage

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
)

// The installer's medium is ISO 9660, and holds the raw disk compressed with zstd.
const (
	InstallerVolume = "KILN_INSTALL"
	InstallerFile   = "DISK.ZST"
)

const (
	keyInstall     = "kiln.install"
	keyInstallDisk = "kiln.install.disk"
	keyInstallWipe = "kiln.install.wipe"
)

// Install is what the installer's kernel command line says besides Boot.
type Install struct {
	// SHA256 is that of InstallerFile, and Size that of the raw disk within it.
	SHA256 [sha256.Size]byte
	Size   int64
	// Disk and Wipe are the user's answers, for an installation that asks nothing.
	Disk string
	Wipe bool
	// Registry, if it names an Image, takes the place of InstallerFile.
	Registry Registry
}

// Cmdline returns the word that makes a kernel image the installer.
func (i Install) Cmdline() string { return fmt.Sprintf("%s=%x:%d", keyInstall, i.SHA256, i.Size) }

// ParseInstall reads a kernel command line, and reports whether it is the installer's.
func ParseInstall(cmdline string) (i Install, installer bool, err error) {
	var wrong error
	for _, word := range strings.Fields(cmdline) {
		switch key, value, _ := strings.Cut(word, "="); key {
		case keyInstall:
			if installer = true; value == fromRegistry {
				continue
			}
			text, size, _ := strings.Cut(value, ":")
			sum, err := hex.DecodeString(text)
			if i.Size, _ = strconv.ParseInt(size, 10, 50); err != nil || len(sum) != len(i.SHA256) || i.Size < MiB {
				return i, true, fmt.Errorf("the kernel command line has no valid %s (it is %q)", key, value)
			}
			i.SHA256 = [sha256.Size]byte(sum)
		case keyInstallDisk:
			i.Disk = value
		case keyInstallWipe:
			i.Wipe = value == "yes"
		case keyInstallImage:
			i.Registry.Image = value
		default:
			wrong = cmp.Or(wrong, i.Registry.set(key, value))
		}
	}
	if !installer {
		// The image's own arguments may hold an installer's answers.
		return i, false, nil
	}
	return i, true, wrong
}
