package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/operator"
	"github.com/kiln/kiln/builder/source/meter"
	"github.com/kiln/kiln/cmd/kiln/internal/display"
)

// watchRollout returns the reporter for an apply, an upgrade or a removal, and the function that ends the watch.
// machine is the one that every line is about, or empty if the lines name their machines.
func watchRollout(cmd *cobra.Command, machine string) (operator.Reporter, func()) {
	board, rest := display.On(cmd.ErrOrStderr()).Board(30*time.Second), reportTo(cmd)
	return func(event operator.Event) {
		switch e := event.(type) {
		case operator.Progress:
			board.Show(rolloutRows(machine, e.Lines))
		case operator.UpgradeProgress:
			total := display.Row{
				ID:    "all machines",
				State: fmt.Sprintf("%d of %d machines upgraded", e.Done, e.Machines),
				Count: meter.Count{Done: int64(e.Done), Total: int64(e.Machines)},
			}
			board.Show(append([]display.Row{total}, rolloutRows(machine, e.Lines)...))
		case operator.Uploading:
			board.Show([]display.Row{{State: "uploading the image", Count: meter.Count{Done: e.Sent, Total: e.Total, Unit: meter.Bytes}}})
		default:
			rest(event)
		}
	}, board.Close
}

// rolloutRows reads the rendezvous' lines, which are "[MACHINE: ]STEP[: DETAIL]".
func rolloutRows(machine string, lines []string) (rows []display.Row) {
	for _, line := range lines {
		row := display.Row{Name: machine}
		if name, rest, ok := strings.Cut(line, ": "); ok && machine == "" && name != "stopping" && !strings.Contains(name, " ") {
			row.Name, line = name, rest
		}
		row.State, row.Detail, _ = strings.Cut(line, ": ")
		rows = append(rows, row)
	}
	return rows
}
