package display

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hinshun/vt10x"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/builder/source/meter"
	"github.com/kiln/kiln/test/harness"
)

// screen is an emulated terminal of 80 columns, behind a real pty.
type screen struct {
	vt10x.Terminal
	t        *testing.T
	keyboard io.Writer
}

func newScreen(t *testing.T, rows int) (screen, *Display) {
	t.Setenv("TERM", "xterm")
	t.Setenv("NO_COLOR", "")
	keyboard, terminal := harness.Terminal(t)
	harness.Must(t, unix.IoctlSetWinsize(int(terminal.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(rows), Col: 80}))
	s := screen{vt10x.New(vt10x.WithSize(80, rows)), t, keyboard}
	go func() {
		r := bufio.NewReader(keyboard)
		for err := error(nil); err == nil; {
			err = s.Parse(r)
		}
	}()
	return s, New(terminal, false)
}

// shows waits until the whole screen matches, with a pattern for each line.
func (s screen) shows(lines ...string) {
	s.t.Helper()
	want := regexp.MustCompile(`\A` + strings.Join(lines, ` *\n`) + `\s*\z`)
	harness.Eventually(s.t, time.Minute, want.String(), func() error {
		if got := s.String(); !want.MatchString(got) {
			return errors.New("the screen shows\n" + got)
		}
		return nil
	})
}

func TestStepsLeaveOnlyWhatHasHappened(t *testing.T) {
	screen, d := newScreen(t, 24)
	s := d.Steps()
	s.Phase("Reading")
	count, endEtcd := s.Task(meter.Task{Title: "Compiling etcd " + strings.Repeat("long ", 30)})
	_, endRunc := s.Task(meter.Task{Title: "Compiling runc"})
	count(meter.Count{Total: 100, Unit: meter.Packages})
	count(meter.Count{Done: 50, Total: 100, Unit: meter.Packages})
	const read = `✓ Reading.*`
	screen.shows(read, `. Compiling etcd long.*… ━{6}─{6}  50/100 packages +\d+s left`, `. Compiling runc +\d+s`)

	s.Warn("careful")
	endRunc(nil)
	endEtcd(errors.New("failed"))
	s.Phase("Writing")
	screen.shows(read, "warning: careful", `✓ Compiling runc.*`, `. Writing +\d+s`)
	fmt.Fprintln(d.Results(d.w), "out/demo.raw")
	s.Phase("Signing")
	s.Close()
	fmt.Fprintln(d, "kiln: no key")
	screen.shows(read, "warning: careful", `✓ Compiling runc.*`, `✓ Writing.*`, "out/demo.raw", "Signing", "kiln: no key")
}

func TestMoreMachinesThanRowsAndThenCtrlC(t *testing.T) {
	screen, d := newScreen(t, 6)
	var rows []Row
	for i := range 30 {
		rows = append(rows, Row{Name: fmt.Sprint("w", i), State: "joining"})
	}
	rows[0] = Row{Name: "w0", State: "Ready", Done: true}
	rows[29] = Row{Name: strings.Repeat("名", 63), State: "joining", Problem: "\x1b]0;owned\a\x1b[2Jno\nroute " + strings.Repeat("x", 2000)}
	b := d.Board(time.Minute)
	b.Show(rows)
	screen.shows(`. 名+… +joining  no route x+… \d+s`, `. w1 +joining +\d+s`, `. w2 .*`, `. w3 .*`, `  and 26 more, of which 1 done`)

	_, err := io.WriteString(screen.keyboard, "^C") // As the terminal echoes it.
	harness.Must(t, err)
	b.Show(rows[:2])
	screen.shows(`✓ w0  Ready +\d+s`, `. w1  joining +\d+s`)
	b.Close()
	fmt.Fprintln(d, "kiln: interrupted")
	screen.shows(`✓ w0  Ready +\d+s`, "kiln: interrupted")
	screen.Lock()
	defer screen.Unlock()
	if c := screen.Cursor(); c.X != 0 || !screen.CursorVisible() || screen.Title() != "" || screen.Cell(0, 0).FG != vt10x.Green || screen.Cell(0, 1).FG != vt10x.DefaultFG {
		t.Errorf("the cursor is %+v, the title %q, and the tick %+v", c, screen.Title(), screen.Cell(0, 0))
	}
}

func TestAQuestionIsNotDrawnOver(t *testing.T) {
	screen, d := newScreen(t, 24)
	d.Frame("one\ntwo\n")
	fmt.Fprint(d, "Password: ")
	d.Frame("three")
	fmt.Fprintln(d, "given")
	d.Frame("four")
	screen.shows("Password: given", "four")
}
