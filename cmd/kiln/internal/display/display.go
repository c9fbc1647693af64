// Package display shows progress: on a terminal as lines that are redrawn in place,
// and anywhere else as a line for each change that matters.
//
// It never hides the cursor or changes the terminal's modes, so that there is nothing to restore, however kiln ends.
package display

import (
	"bytes"
	"io"
	"strings"
	"sync"

	"github.com/charmbracelet/x/ansi"
)

// Display is a stream whose last lines may be live. What is written to it goes above those.
type Display struct {
	w       io.Writer
	verbose bool

	mu sync.Mutex
	// drawn counts the live lines. The cursor is below them.
	drawn int
	// prompting is true while the cursor is within a line, where the user may be typing.
	prompting bool
	steps     *Steps
}

// New returns a display on w. A verbose one prints every change, and has no live lines.
func New(w io.Writer, verbose bool) *Display { return &Display{w: w, verbose: verbose} }

// On returns w if it is a display, and otherwise a new one on it.
func On(w io.Writer) *Display {
	switch w := w.(type) {
	case *Display:
		return w
	case resultWriter:
		return New(w.w, false)
	}
	return New(w, false)
}

// Verbose reports whether the user has asked for every detail.
func (d *Display) Verbose() bool { return d.verbose }

// Terminal is asked anew each time, since a window can be resized.
func (d *Display) Terminal() Terminal {
	if d.verbose {
		return Terminal{}
	}
	return TerminalOf(d.w)
}

func (d *Display) Write(data []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.draw(nil)
	if len(data) > 0 {
		d.prompting = !bytes.HasSuffix(data, []byte("\n"))
	}
	return d.w.Write(data)
}

// Results wraps standard output, so that on a shared terminal it does not land among the live lines.
func (d *Display) Results(w io.Writer) io.Writer { return resultWriter{d, w} }

type resultWriter struct {
	d *Display
	w io.Writer
}

func (r resultWriter) Write(data []byte) (int, error) {
	r.d.mu.Lock()
	steps := r.d.steps
	r.d.mu.Unlock()
	if steps != nil {
		steps.Phase("") // A result shows that the last phase has succeeded.
	}
	r.d.mu.Lock()
	r.d.draw(nil)
	r.d.mu.Unlock()
	// Not under the lock, since a pager may hold this up for long.
	return r.w.Write(data)
}

// Frame replaces the live lines with text, as much as the terminal has room for. The last frame stays.
func (d *Display) Frame(text string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.draw(strings.Split(strings.TrimSuffix(text, "\n"), "\n"))
}

// draw overwrites the live lines in one write, so that they do not flicker.
func (d *Display) draw(lines []string) {
	if len(lines)+d.drawn == 0 || d.prompting {
		return
	}
	t := d.Terminal()
	// A line that wrapped or scrolled away could not be found again.
	lines = lines[:min(len(lines), max(t.Height-1, 0))]
	var b strings.Builder
	b.WriteString("\r")
	if d.drawn > 0 {
		b.WriteString(ansi.CursorUp(d.drawn))
	}
	for _, line := range lines {
		b.WriteString(ansi.EraseLineRight + ansi.Truncate(line, t.Width, "…") + "\r\n")
	}
	b.WriteString(ansi.EraseScreenBelow)
	d.drawn = len(lines)
	_, _ = io.WriteString(d.w, b.String()) // Progress that cannot be shown must not stop the work.
}

// say prints a line that stays. The caller has the lock.
func (d *Display) say(line string) {
	d.draw(nil)
	d.prompting = false
	_, _ = io.WriteString(d.w, line+"\n")
}
