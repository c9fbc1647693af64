package osimage

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
)

// EntriesDir is the folder of the ESP that holds the kernel images.
const EntriesDir = "/EFI/Linux"

// Standing is what the name of a kernel image tells systemd-boot.
type Standing int

// The standings, in the order in which an image passes through them.
const (
	// Staged is no name that systemd-boot looks for.
	Staged Standing = iota
	// Armed has one try left. systemd-boot makes it Tried before it starts it.
	Armed
	// Tried boots only if nothing else is there.
	Tried
	// Kept boots unless a later generation does.
	Kept
)

var suffixes = [...]string{Staged: ".new", Armed: "+1-0.efi", Tried: "+0-1.efi", Kept: ".efi"}

// Entry is the name of a kernel image.
type Entry struct {
	Generation int
	// Root is the start of its root hash, as Prefix returns it.
	Root     string
	Standing Standing
}

// Prefix is as much of the hash as an Entry has.
func (h RootHash) Prefix() string { return h.String()[:16] }

func (e Entry) String() string {
	return fmt.Sprintf("kiln_%d_%s%s", e.Generation, e.Root, suffixes[e.Standing])
}

// Compare orders entries from the earliest to the latest.
func (e Entry) Compare(other Entry) int {
	return cmp.Or(cmp.Compare(e.Generation, other.Generation), cmp.Compare(e.Standing, other.Standing))
}

var entryName = regexp.MustCompile(`^kiln_(\d{1,9})_([0-9a-f]{16})(?:(\.new)|(?:\+(\d+)(?:-\d+)?)?\.efi)$`)

// ParseEntry reads a file's name, and reports whether it is one of Kiln's.
func ParseEntry(name string) (Entry, bool) {
	m := entryName.FindStringSubmatch(name)
	if m == nil {
		return Entry{}, false
	}
	e := Entry{Root: m[2], Standing: Armed}
	e.Generation, _ = strconv.Atoi(m[1]) // Nine digits fit.
	switch {
	case m[3] != "":
		e.Standing = Staged
	case m[4] == "":
		e.Standing = Kept
	case m[4] == "0":
		e.Standing = Tried
	}
	return e, true
}
