package bios

import (
	"regexp"
	"strconv"
	"strings"
)

// TriedFile lies beside the kernel images. GRUB cannot rename one to count its trial, so it
// writes the generation there. An armed image of that generation or an earlier one has had its try.
const TriedFile = "tried.env"

// Untried returns a new TriedFile: one sector in the format of GRUB's save_env.
func Untried() []byte {
	const start = "# GRUB Environment Block\ntried=0\n"
	return []byte(start + strings.Repeat("#", sector-len(start)))
}

var triedLine = regexp.MustCompile(`(?m)^tried=(\d{1,9})$`)

// Tried reads a TriedFile, and returns 0 if it names no generation.
func Tried(file []byte) (generation int) {
	if m := triedLine.FindSubmatch(file); m != nil {
		generation, _ = strconv.Atoi(string(m[1])) // Nine digits fit.
	}
	return generation
}
