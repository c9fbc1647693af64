package display

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kiln/kiln/builder/source/meter"
)

// Steps shows a build or a transfer: phases that follow each other, and tasks that run side by side.
type Steps struct {
	d     *Display
	board *Board

	mu    sync.Mutex
	phase step
	tasks []*step
	note  string
}

type step struct {
	Row
	began time.Time
}

// Steps starts them, on a board of their own.
func (d *Display) Steps() *Steps {
	s := &Steps{d: d, board: d.board(30*time.Second, false)}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.steps = s
	return s
}

// change runs edit under the lock, and shows the outcome.
func (s *Steps) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	var rows []Row
	if s.phase.State != "" {
		rows = append(rows, s.phase.Row)
	}
	for _, task := range s.tasks {
		rows = append(rows, task.Row)
	}
	if s.note != "" {
		rows = append(rows, Row{State: s.note, Minor: true})
	}
	s.board.Show(rows)
}

// tick leaves a line for a step that has succeeded. A log has had its line when it began.
func (s *Steps) tick(done step) {
	t, text := s.d.Terminal(), Line(done.State)
	if !t.Live() || text == "" || done.Minor {
		return
	}
	if took := time.Since(done.began); took >= time.Second {
		text += " " + t.Paint(Faint, "("+Age(took)+")")
	}
	fmt.Fprintln(s.d, t.Wrap(t.Paint(Good, "✓ "), text))
}

// Phase ends the phase that is under way, and unless text is empty starts another.
func (s *Steps) Phase(text string) {
	s.change(func() {
		s.tick(s.phase)
		s.phase, s.note = step{Row{State: text}, time.Now()}, ""
	})
}

// Count says how far the phase has come.
func (s *Steps) Count(c meter.Count) { s.change(func() { s.phase.Count = c }) }

// Note says what is being waited for, until the next note or phase.
func (s *Steps) Note(text string) { s.change(func() { s.note = text }) }

// Warn prints a warning.
func (s *Steps) Warn(text string) {
	fmt.Fprintln(s.d, s.d.Terminal().Paint(Warning, "warning:"), Plain(text))
}

// Task is a meter.Watcher. A task that is not minor ends the phase.
func (s *Steps) Task(t meter.Task) (count func(meter.Count), end func(error)) {
	if !t.Minor {
		s.Phase("")
	}
	task := &step{Row{State: t.Title, Minor: t.Minor}, time.Now()}
	s.change(func() { s.tasks = append(s.tasks, task) })
	return func(c meter.Count) { s.change(func() { task.Count = c }) }, func(err error) {
		s.change(func() {
			if s.tasks = slices.DeleteFunc(s.tasks, func(other *step) bool { return other == task }); err == nil {
				s.tick(*task)
			}
		})
	}
}

// Close leaves the last phase without a tick: it is the outcome, or what has failed.
func (s *Steps) Close() {
	s.board.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	if t := s.d.Terminal(); t.Live() && s.phase.State != "" {
		s.d.say(t.Wrap("", Line(s.phase.State)))
	}
	s.d.steps = nil
}
