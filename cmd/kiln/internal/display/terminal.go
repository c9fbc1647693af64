package display

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"
)

// Terminal is the size of a terminal that takes escape sequences. The zero value
// stands for anything else, and leaves text as it is.
type Terminal struct{ Width, Height int }

// TerminalOf is zero unless w is a terminal whose user has not asked for plain text.
func TerminalOf(w io.Writer) Terminal {
	if results, ok := w.(resultWriter); ok {
		w = results.w
	}
	file, ok := w.(*os.File)
	if !ok || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" {
		return Terminal{}
	}
	width, height, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return Terminal{}
	}
	// A serial line does not know its size.
	return Terminal{cmp.Or(width, 80), cmp.Or(height, 24)}
}

// Live reports whether lines can be coloured and redrawn.
func (t Terminal) Live() bool { return t != Terminal{} }

// Tone is what a colour means.
type Tone int

// The tones, by how much attention they ask for.
const (
	Normal Tone = iota
	Faint
	Good
	Busy
	Warning
	Bad
)

// These are of the terminal's own palette, so that they suit its background.
var styles = map[Tone]lipgloss.Style{
	Faint:   lipgloss.NewStyle().Faint(true),
	Busy:    lipgloss.NewStyle().Foreground(lipgloss.Cyan),
	Good:    lipgloss.NewStyle().Foreground(lipgloss.Green),
	Warning: lipgloss.NewStyle().Foreground(lipgloss.Yellow),
	Bad:     lipgloss.NewStyle().Foreground(lipgloss.Red),
}

// Paint colours one line.
func (t Terminal) Paint(tone Tone, text string) string {
	if !t.Live() || tone == Normal || text == "" {
		return text
	}
	return styles[tone].Render(text)
}

// Wrap breaks text between words. It begins with lead, and further lines are indented as far.
func (t Terminal) Wrap(lead, text string) string {
	if !t.Live() {
		return lead + text
	}
	indent := lipgloss.Width(lead)
	return lead + strings.ReplaceAll(lipgloss.Wrap(text, max(t.Width-indent, 10), ""), "\n", "\n"+strings.Repeat(" ", indent))
}

// Plain drops all that a terminal would act on, but for line ends and tabs. Text from a node must pass through it.
func Plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) || r == '\n' || r == '\t' {
			return r
		}
		return -1
	}, ansi.Strip(strings.ToValidUTF8(text, "")))
}

// Line is Plain, on one line.
func Line(text string) string { return strings.Join(strings.Fields(Plain(text)), " ") }

// Age keeps the two largest units.
func Age(d time.Duration) string {
	switch s := int(max(d, 0).Seconds()); {
	case s < 60:
		return fmt.Sprintf("%ds", s)
	case s < 3600:
		return fmt.Sprintf("%dm%02ds", s/60, s%60)
	case s < 86400:
		return fmt.Sprintf("%dh%02dm", s/3600, s/60%60)
	default:
		return fmt.Sprintf("%dd%02dh", s/86400, s/3600%24)
	}
}

// fit cuts or pads a line to a width.
func fit(text string, width int) string {
	text = ansi.Truncate(text, max(width, 0), "…")
	return text + strings.Repeat(" ", max(width-lipgloss.Width(text), 0))
}
