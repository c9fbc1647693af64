package manifests

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Position is a place in a manifest. For an override, File is the --set flag
// with its path, and Line and Column are zero.
type Position struct {
	File   string `json:"file"`
	Line   int    `json:"line,omitempty"`
	Column int    `json:"column,omitempty"`
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column)
}

// Problem is one mistake in a manifest.
type Problem struct {
	Position
	// Path names the setting, such as image.files[0].mode.
	Path string `json:"path,omitempty"`
	// Message gives the cause, then the remedy.
	Message string `json:"message"`
}

func (p Problem) String() string {
	if p.Path == "" || p.File == setFlag+p.Path {
		return fmt.Sprintf("%s: %s", p.Position, p.Message)
	}
	return fmt.Sprintf("%s: %s: %s", p.Position, p.Path, p.Message)
}

// Problems is the error for a manifest that cannot be used. It is ErrInput.
type Problems []Problem

func (ps Problems) Error() string {
	if len(ps) == 1 {
		return ps[0].String()
	}
	const shown = 100
	lines := []string{fmt.Sprintf("the manifest has %d problems:", len(ps))}
	for _, p := range ps[:min(len(ps), shown)] {
		lines = append(lines, p.String())
	}
	if len(ps) >= maxProblems {
		lines[0] = fmt.Sprintf("the manifest has at least %d problems:", len(ps))
	}
	if len(ps) > shown {
		lines = append(lines, fmt.Sprintf("and %d more, which kiln validate --json lists", len(ps)-shown))
	}
	return strings.Join(lines, "\n")
}

// Is makes Problems match ErrInput.
func (Problems) Is(target error) bool { return target == ErrInput }

// keyPath names a setting. Keys may hold dots, so each step begins with a NUL.
type keyPath string

func pathOf(keys ...string) keyPath { return keyPath("").key(keys...) }

func (p keyPath) key(keys ...string) keyPath {
	for _, k := range keys {
		if k == "" || len(k) > 320 || strings.ContainsFunc(k, unprintable) {
			k = quote(k)
		}
		p += keyPath("\x00." + k)
	}
	return p
}

func (p keyPath) index(i int) keyPath { return p + keyPath("\x00["+strconv.Itoa(i)+"]") }

func (p keyPath) parent() keyPath { return p[:max(strings.LastIndexByte(string(p), 0), 0)] }

func (p keyPath) String() string {
	return strings.TrimPrefix(strings.ReplaceAll(string(p), "\x00", ""), ".")
}

func unprintable(r rune) bool { return !unicode.IsPrint(r) }

// quote shows a user's text in a message, on one line of bounded length.
func quote(s string) string {
	const most = 80
	if len(s) > most {
		return strconv.Quote(strings.ToValidUTF8(s[:most], "")) + "..."
	}
	return strconv.Quote(s)
}

// origin is where a setting's key and its value were written.
type origin struct{ key, value Position }

// report gathers problems, and sees to it that one mistake gives one message.
type report struct {
	// warnings are what may be a mistake.
	problems, warnings Problems
	origins            map[keyPath]origin
	// blanks are keys without a value, which count as left out.
	blanks map[keyPath]Position
	// refused holds the settings that have had their message, and flawed those
	// and everything that holds them.
	refused, flawed map[keyPath]bool
	// said catches a mistake in an anchor, which each alias would repeat.
	said map[Problem]bool
	// ofRelease has the paths of the problems that hold for one release of another program.
	ofRelease map[string]bool
}

func newReport(file string) *report {
	top := Position{File: file, Line: 1, Column: 1}
	return &report{
		origins:   map[keyPath]origin{"": {top, top}},
		blanks:    map[keyPath]Position{},
		refused:   map[keyPath]bool{},
		flawed:    map[keyPath]bool{},
		said:      map[Problem]bool{},
		ofRelease: map[string]bool{},
	}
}

// failAt reports a problem and leaves the setting open to further checks.
func (r *report) failAt(at Position, p keyPath, format string, args ...any) {
	problem := Problem{Position: at, Message: fmt.Sprintf(format, args...)}
	if !r.said[problem] && !r.full() {
		r.said[problem] = true
		problem.Path = p.String()
		r.problems = append(r.problems, problem)
	}
	r.flaw(p)
}

func (r *report) warn(at Position, p keyPath, format string, args ...any) {
	if warning := (Problem{Position: at, Message: fmt.Sprintf(format, args...)}); !r.said[warning] {
		r.said[warning] = true
		warning.Path = p.String()
		r.warnings = append(r.warnings, warning)
	}
}

// full reports that no more problems are wanted, so none is worth a search for its remedy.
func (r *report) full() bool { return len(r.problems) >= maxProblems }

// fail reports a setting's value, unless the setting is refused already.
func (r *report) fail(p keyPath, format string, args ...any) {
	if !r.isRefused(p) {
		r.failAt(r.nearest(p).value, p, format, args...)
		r.refuse(p)
	}
}

// failKey reports a name that the user chose, such as a node's.
func (r *report) failKey(p keyPath, format string, args ...any) {
	r.failAt(r.nearest(p).key, p, format, args...)
}

func (r *report) refuse(p keyPath) {
	r.refused[p] = true
	r.flaw(p)
}

func (r *report) flaw(p keyPath) {
	for ; p != ""; p = p.parent() {
		r.flawed[p] = true
	}
}

func (r *report) isRefused(p keyPath) bool {
	for !r.refused[p] && p != "" {
		p = p.parent()
	}
	return r.refused[p]
}

// sound reports whether a check may rely on these settings.
func (r *report) sound(paths ...keyPath) bool {
	return !slices.ContainsFunc(paths, func(p keyPath) bool { return r.flawed[p] || r.isRefused(p) })
}

// given reports whether the user wrote the setting.
func (r *report) given(p keyPath) bool {
	_, ok := r.origins[p]
	return ok
}

// blame picks the first of the settings that the user wrote.
func (r *report) blame(paths ...keyPath) keyPath {
	return paths[max(slices.IndexFunc(paths, r.given), 0)]
}

// nearest is where the setting, or else the closest thing around it, was written.
func (r *report) nearest(p keyPath) origin {
	for !r.given(p) {
		if at, ok := r.blanks[p]; ok {
			return origin{at, at}
		}
		p = p.parent()
	}
	return r.origins[p]
}

func (r *report) err() error {
	if len(r.problems) == 0 {
		return nil
	}
	slices.SortStableFunc(r.problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	return r.problems
}
