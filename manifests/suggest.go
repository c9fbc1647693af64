package manifests

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

var withoutDashes = strings.NewReplacer("-", "", "_", "")

// fold gives one form to the ways of writing a name of several words.
func fold(name string) string { return withoutDashes.Replace(strings.ToLower(name)) }

// closest returns the name that was probably meant, or "".
func closest[S ~string](wrong string, names []S) S {
	wrong = fold(wrong)
	if len(wrong) > 64 {
		return ""
	}
	var best S
	least := max(len(wrong)/3, min(len(wrong)/2, 2), 1) + 1
	for _, name := range names {
		right := fold(string(name))
		distance := levenshtein.ComputeDistance(wrong, right)
		if min(len(wrong), len(right)) >= 3 && (strings.HasPrefix(wrong, right) || strings.HasPrefix(right, wrong)) {
			distance = min(distance, 2)
		}
		if distance < least {
			best, least = name, distance
		}
	}
	return best
}

// suggest is the remedy for a name that is not one of names.
func suggest[S ~string](wrong string, names []S) string {
	if name := closest(wrong, names); name != "" {
		return fmt.Sprintf("did you mean %q?", name)
	}
	return "use " + either(names)
}

// either lists choices as "a, b or c".
func either[S ~string](names []S) string {
	const most = 20
	var b strings.Builder
	for i, name := range names {
		switch {
		case i == most:
			return b.String() + " or another"
		case i > 0 && i == len(names)-1:
			b.WriteString(" or ")
		case i > 0:
			b.WriteString(", ")
		}
		b.WriteString(string(name))
	}
	return b.String()
}
