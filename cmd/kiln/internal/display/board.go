package display

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"charm.land/lipgloss/v2"
)

const (
	frameTime = 100 * time.Millisecond
	// glimpse keeps minor work that ends at once from flashing by.
	glimpse = 500 * time.Millisecond
	// persists is how long an error must last to be printed, since most pass at the next try.
	persists = 15 * time.Second
)

// Board shows a set of rows. A display has one board at a time.
type Board struct {
	d *Display
	// quiet is how long a log may stand still before it says what is taking so long.
	quiet time.Duration
	// timed starts each line of a log with the time since the board began.
	timed bool
	stop  func()

	// The display's lock guards the rest.
	entries      []*entry
	began, spoke time.Time
}

// Board starts one. A log that has had no line for the time quiet gets the details of the unfinished rows.
func (d *Display) Board(quiet time.Duration) *Board { return d.board(quiet, true) }

func (d *Display) board(quiet time.Duration, timed bool) *Board {
	if d.verbose {
		quiet = 5 * time.Second
	}
	b := &Board{d: d, quiet: quiet, timed: timed, began: time.Now(), spoke: time.Now()}
	d.mu.Lock()
	d.prompting = false // The user has answered, and with that ended the line.
	d.mu.Unlock()

	ticker, stop := time.NewTicker(frameTime), make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-ticker.C:
				b.tick()
			case <-stop:
				return
			}
		}
	})
	b.stop = func() {
		ticker.Stop()
		close(stop)
		running.Wait()
	}
	return b
}

// Show replaces the rows.
func (b *Board) Show(rows []Row) {
	b.d.mu.Lock()
	defer b.d.mu.Unlock()
	now, before := time.Now(), map[string]*entry{}
	for _, e := range b.entries {
		before[e.key()] = e
	}
	b.entries = nil
	for _, r := range rows {
		r.Name, r.State, r.Detail, r.Problem = Line(r.Name), Line(r.State), Line(r.Detail), Line(r.Problem)
		e := cmp.Or(before[r.key()], &entry{began: now})
		delete(before, r.key())
		e.update(r, now)
		b.entries = append(b.entries, e)
	}
	if b.d.Terminal().Live() {
		return
	}
	for _, e := range b.entries {
		switch all := join(": ", e.State, e.Detail, e.Problem); {
		case b.d.verbose && all != e.saidState && (e.Name != "" || !e.Minor):
			e.saidState, e.saidProblem = all, e.Problem
			b.log(e, all)
		case b.d.verbose || e.Minor || e.State == e.saidState:
		case e.Name == "":
			e.saidState = e.State
			b.log(e, all)
		default:
			e.saidState = e.State
			b.log(e, e.State)
		}
	}
}

// Close erases the rows but for those that are done. Of the others the command's error tells.
func (b *Board) Close() {
	b.stop()
	b.d.mu.Lock()
	defer b.d.mu.Unlock()
	b.d.draw(nil)
	t := b.d.Terminal()
	width := min(b.nameWidth(), t.Width/3)
	for _, e := range b.entries {
		if e.Done && t.Live() {
			b.d.say(e.render(t, width, time.Now()))
		}
	}
}

func (b *Board) nameWidth() (width int) {
	for _, e := range b.entries {
		width = max(width, lipgloss.Width(e.Name))
	}
	return width
}

func (b *Board) log(e *entry, text string) {
	b.spoke = time.Now()
	if e.Name != "" {
		text = fit(e.Name, b.nameWidth()) + "  " + text
	}
	if b.timed {
		text = fmt.Sprintf("%6s  %s", Age(b.spoke.Sub(b.began)), text)
	}
	b.d.say(text)
}

func (b *Board) tick() {
	b.d.mu.Lock()
	defer b.d.mu.Unlock()
	t, now := b.d.Terminal(), time.Now()
	b.warn(t, now)
	if t.Live() {
		b.d.draw(b.frame(t, now))
	} else if silence := now.Sub(b.spoke); silence >= b.quiet {
		b.remind(now, silence >= 4*b.quiet)
	}
}

// warn prints in full each error that persists. One whose words keep changing is printed once a minute.
func (b *Board) warn(t Terminal, now time.Time) {
	for _, e := range b.entries {
		if e.Problem == "" || e.Problem == e.saidProblem || now.Sub(e.failing) < persists || now.Sub(e.warned) < time.Minute {
			continue
		}
		if e.saidProblem, e.warned = e.Problem, now; t.Live() {
			b.d.say(t.Wrap(t.Paint(Warning, "! "), join(": ", e.Name, e.Problem)))
		} else {
			b.log(e, "error: "+e.Problem)
		}
	}
}

// remind is a log's sign of life. It repeats itself only if asked to.
func (b *Board) remind(now time.Time, repeat bool) {
	for _, e := range b.entries {
		text := e.text(now)
		if e.Done || text == e.saidText && !repeat || e.fleeting(now) {
			continue
		}
		if e.saidText = text; !b.timed {
			text = "  " + Age(now.Sub(e.began)) + ": " + text
		}
		b.log(e, text)
	}
}

// frame leaves out the rows that need the least attention, if there is no room for all.
func (b *Board) frame(t Terminal, now time.Time) (lines []string) {
	shown := slices.DeleteFunc(slices.Clone(b.entries), func(e *entry) bool { return e.fleeting(now) })
	var hidden []*entry
	if room := max(t.Height-2, 0); len(shown) > room+1 {
		slices.SortStableFunc(shown, func(a, b *entry) int { return cmp.Compare(a.calm(), b.calm()) })
		shown, hidden = shown[:room], shown[room:]
	}
	width := min(b.nameWidth(), t.Width/3)
	for _, e := range shown {
		lines = append(lines, e.render(t, width, now))
	}
	if all := len(hidden); all > 0 {
		done := len(slices.DeleteFunc(hidden, func(e *entry) bool { return !e.Done }))
		lines = append(lines, t.Paint(Faint, fmt.Sprintf("  and %d more, of which %d done", all, done)))
	}
	return lines
}

func (e *entry) calm() int {
	switch {
	case e.Done:
		return 2
	case e.Problem == "" && e.Name != "":
		return 1
	}
	return 0
}

func (e *entry) fleeting(now time.Time) bool {
	return e.Name == "" && e.Minor && now.Sub(e.began) < glimpse
}
