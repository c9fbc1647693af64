package main

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/cmd/kiln/internal/display"
)

// firstEnd is the date on which a node's next certificate ends, or the time if that is near.
func firstEnd(n protocol.NodeStatus, now time.Time) string {
	switch {
	case len(n.Certificates) == 0:
		return "-"
	case n.Certificates[0].Expires.Sub(now).Abs() < 24*time.Hour:
		return n.Certificates[0].Expires.UTC().Format("15:04:05Z")
	}
	return n.Certificates[0].Expires.UTC().Format(time.DateOnly)
}

func printCertificates(w io.Writer, s protocol.Status) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tCERTIFICATE\tENDS\tLEFT")
	for _, n := range append([]protocol.NodeStatus{{Name: "-", Certificates: s.Certificates}}, s.Nodes...) {
		for _, c := range n.Certificates {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", n.Name, display.Line(c.Name), c.Expires.UTC().Format(time.RFC3339), display.Age(c.Expires.Sub(s.Time)))
		}
	}
	return table.Flush()
}
