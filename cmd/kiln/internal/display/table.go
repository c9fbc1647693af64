package display

import (
	"slices"
	"strings"

	"charm.land/lipgloss/v2"
)

// Table lays out rows, of which the first has the titles, in the terminal's width. It leaves out the optional
// columns, in their order, until the others fit. A last cell that does not fit goes below its row.
func (t Terminal) Table(rows [][]string, optional ...int) string {
	last := len(rows[0]) - 1
	widths := make([]int, last)
	for _, row := range rows {
		for i := range widths {
			widths[i] = max(widths[i], min(lipgloss.Width(row[i]), t.Width/2)+2)
		}
	}
	used := func() (sum int) {
		for _, width := range widths {
			sum += width
		}
		return sum
	}
	for _, i := range optional {
		if used()-2 > t.Width {
			widths[i] = 0
		}
	}
	beside := !slices.ContainsFunc(rows, func(row []string) bool { return used()+lipgloss.Width(row[last]) > t.Width })
	var b strings.Builder
	for n, row := range rows {
		var line string
		for i, width := range widths {
			if width > 0 {
				line += fit(row[i], width-2) + "  "
			}
		}
		if beside {
			line += row[last]
		}
		b.WriteString(strings.TrimRight(line, " ") + "\n")
		if !beside && n > 0 && row[last] != "" {
			b.WriteString(t.Wrap("  ", t.Paint(Faint, row[last])) + "\n")
		}
	}
	return b.String()
}
