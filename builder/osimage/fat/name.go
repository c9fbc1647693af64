package fat

import (
	"fmt"
	"math/bits"
	"path"
	"slices"
	"strings"
	"unicode/utf16"
)

const lastLongEntry = 0x40

// longNameOffsets are where a long-name entry keeps its 13 characters.
var longNameOffsets = [...]int{1, 3, 5, 7, 9, 14, 16, 18, 20, 22, 24, 28, 30}

func validName(name string) bool {
	return name != "" && len(utf16.Encode([]rune(name))) <= 255 && strings.TrimRight(name, ". ") == name &&
		!strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || strings.ContainsRune(`"*:<>?\|`, r) })
}

// shortName returns a free 8.3 name in its padded form, and whether it spells
// the name exactly.
func shortName(name string, taken map[string]bool) (short string, exact bool) {
	clean := func(s string, limit int) string {
		s = strings.Map(func(r rune) rune {
			if r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '-' {
				return r
			}
			return '_'
		}, strings.ToUpper(s))
		return s[:min(len(s), limit)]
	}
	ext := path.Ext(name)
	base := clean(strings.TrimSuffix(name, ext), 8)
	ext = clean(strings.TrimPrefix(ext, "."), 3)
	spelled := strings.TrimSuffix(base+"."+ext, ".")
	// No "~" passes clean, so these never collide with the numbered names.
	if short = fmt.Sprintf("%-8s%-3s", base, ext); base != "" && spelled == strings.ToUpper(name) {
		return short, spelled == name
	}
	for i := 1; ; i++ {
		tail := fmt.Sprintf("~%d", i)
		if short = fmt.Sprintf("%-8s%-3s", base[:min(len(base), 8-len(tail))]+tail, ext); !taken[short] {
			return short, false
		}
	}
}

func checksum(short string) (sum byte) {
	for _, c := range []byte(short) {
		sum = bits.RotateLeft8(sum, -1) + c
	}
	return sum
}

// LongName returns the entries that precede a short one to give it a long name.
func LongName(name, short string) []byte {
	units := utf16.Encode([]rune(name))
	for pad := uint16(0); len(units)%len(longNameOffsets) != 0; pad = 0xffff {
		units = append(units, pad)
	}
	var out []byte
	for part := range slices.Chunk(units, len(longNameOffsets)) {
		e := make([]byte, EntrySize)
		e[0], e[11], e[13] = byte(len(out)/EntrySize+1), attrLongName, checksum(short)
		for i, unit := range part {
			le.PutUint16(e[longNameOffsets[i]:], unit)
		}
		out = append(e, out...)
	}
	out[0] |= lastLongEntry
	return out
}
