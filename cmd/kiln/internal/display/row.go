package display

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"charm.land/lipgloss/v2"

	"github.com/kiln/kiln/builder/source/meter"
)

// Row is where one machine or step stands.
type Row struct {
	// ID tells a row from one Show to the next. The default is its Name, or without one its State.
	ID string
	// Name is a machine's.
	Name string
	// State is what a person cares about, and Detail what changes too often for a log.
	State, Detail string
	// Problem is the last error, which may yet pass.
	Problem string
	// Minor is true for a State that is not worth a line in a log, unless it lasts.
	Minor bool
	Done  bool
	Count meter.Count
}

// entry is a row with its past.
type entry struct {
	Row
	began, ended time.Time
	// base is the first count in its unit, from which the speed is measured.
	base   meter.Count
	baseAt time.Time
	// failing is when Problem was last empty, and warned when it was last printed.
	failing, warned time.Time
	// These are what the log has of it.
	saidState, saidText, saidProblem string
}

func (r Row) key() string { return cmp.Or(r.ID, r.Name, r.State) }

func (e *entry) update(r Row, now time.Time) {
	if e.Problem == "" {
		e.failing, e.saidProblem = now, ""
	}
	if !e.Done {
		e.ended = now
	}
	if r.Count.Unit != e.base.Unit || r.Count.Done < e.Count.Done {
		e.base, e.baseAt = r.Count, now
	}
	e.Row = r
}

func join(separator string, parts ...string) (text string) {
	for _, part := range parts {
		if text != "" && part != "" {
			text += separator
		}
		text += part
	}
	return text
}

func amount(c meter.Count) string {
	unit := string(c.Unit)
	if c.Unit == meter.Bytes {
		c.Done, c.Total, unit = c.Done>>20, c.Total>>20, "MiB"
	}
	switch {
	case unit == "":
		return ""
	case c.Total == 0:
		return fmt.Sprintf("%d %s", c.Done, unit)
	}
	return fmt.Sprintf("%d/%d %s", c.Done, c.Total, unit)
}

// estimate is empty until there is a speed to go by.
func (e *entry) estimate(now time.Time) string {
	took, done, left := now.Sub(e.baseAt), e.Count.Done-e.base.Done, e.Count.Total-e.Count.Done
	if e.Count.Unit == "" || took < time.Second || done <= 0 || left <= 0 {
		return ""
	}
	return Age(time.Duration(float64(took)*float64(left)/float64(done))+time.Second) + " left"
}

// text is all that there is to say of a row but its name and its problem.
func (e *entry) text(now time.Time) string {
	return join(": ", e.State, e.Detail, join(", ", amount(e.Count), e.estimate(now)))
}

func (e *entry) bar(t Terminal) string {
	const width = 12
	if e.Count.Total <= 0 {
		return ""
	}
	full := int(width * min(max(e.Count.Done, 0), e.Count.Total) / e.Count.Total)
	return t.Paint(Busy, strings.Repeat("━", full)) + t.Paint(Faint, strings.Repeat("─", width-full))
}

var spinner = []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")

// render gives the numbers their room first, and cuts the words to the rest.
func (e *entry) render(t Terminal, nameWidth int, now time.Time) string {
	tone, mark, detail := Busy, string(spinner[now.Sub(e.began)/frameTime%10]), t.Paint(Faint, e.Detail)
	if e.Done {
		tone, mark, now = Good, "✓", e.ended
	} else if e.Problem != "" {
		tone, detail = Warning, t.Paint(Warning, e.Problem)
	}
	words := join("  ", e.State, detail)
	if e.Name != "" {
		words = join("  ", fit(e.Name, nameWidth), t.Paint(tone, e.State), detail)
	}
	numbers := t.Paint(Faint, Age(now.Sub(e.began)))
	if e.Count != (meter.Count{}) {
		// With room for the last amount, the bar stays where it is.
		last := amount(meter.Count{Done: e.Count.Total, Total: e.Count.Total, Unit: e.Count.Unit})
		numbers = join(" ", e.bar(t), fmt.Sprintf("%*s", len(last), amount(e.Count)), fmt.Sprintf("%10s", cmp.Or(e.estimate(now), Age(now.Sub(e.began)))))
	}
	// On a wide terminal the numbers stay near their words.
	return t.Paint(tone, mark) + " " + fit(words, min(t.Width, 120)-4-lipgloss.Width(numbers)) + " " + numbers
}
