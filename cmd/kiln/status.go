package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/protocol"
)

func newStatus(g *globals) *cobra.Command {
	var watch, asJSON, certificates bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show where each node stands, and what to do about any that is stuck",
		Example: `  kiln status
  kiln status --watch
  kiln status --certificates
  kiln status --json | jq -r '.nodes[] | select(.ready | not) | .name'`,
		Args: cobra.NoArgs,
		RunE: g.asOperator(func(cmd *cobra.Command, o connection, _ []string) error {
			if watch {
				return watchStatus(cmd, o, asJSON)
			}
			status, err := o.Rendezvous.Status(cmd.Context(), "")
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), status)
			}
			if certificates {
				return printCertificates(cmd.OutOrStdout(), status)
			}
			_, err = cmd.OutOrStdout().Write(formatStatus(status))
			return err
		}),
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "show each change until interrupted")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON; with --watch, one line for each change")
	cmd.Flags().BoolVar(&certificates, "certificates", false, "list every certificate and when it ends")
	cmd.MarkFlagsMutuallyExclusive("certificates", "watch")
	return cmd
}

func watchStatus(cmd *cobra.Command, o connection, asJSON bool) error {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	redraw := takesEscapes(out) && !asJSON
	var after, lastFailure string
	for {
		if redraw {
			after = "" // On a terminal the times must move too.
		}
		status, err := o.Rendezvous.Status(ctx, after)
		switch {
		case ctx.Err() != nil:
			return nil
		case protocol.CodeOf(err) == protocol.CodeRetry:
			if err.Error() != lastFailure {
				fmt.Fprintf(cmd.ErrOrStderr(), "%v; trying again\n", err)
			}
			lastFailure, err = err.Error(), nil
		case err != nil:
		case redraw:
			_, err = fmt.Fprintf(out, "\x1b[H\x1b[2J%s", formatStatus(status))
		case status.Revision == after:
		case asJSON:
			err = json.NewEncoder(out).Encode(status)
		default:
			_, err = fmt.Fprintf(out, "%s\n", formatStatus(status))
		}
		if err != nil {
			return err
		}
		if status.Revision != "" {
			after, lastFailure = status.Revision, ""
		}
		// A large cluster changes faster than anyone reads.
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return nil
		}
	}
}

func formatStatus(s protocol.Status) []byte {
	var b bytes.Buffer
	fmt.Fprintf(&b, "%s: %s, %d of %d machines ready\n", s.Cluster, s.Health, s.Ready, max(s.Expected, len(s.Nodes)))
	if s.Advice != "" {
		fmt.Fprintf(&b, "  %s\n", s.Advice)
	}
	if names := strings.Join(s.Addons.Names, ", "); s.Addons.Applied {
		fmt.Fprintf(&b, "  add-ons applied: %s\n", names)
	} else if names != "" {
		fmt.Fprintf(&b, "  add-ons not all applied yet: %s\n", names)
	}
	writeChange(&b, s.Change)
	// One that is over and has left nobody behind is no news.
	if r := s.Rollout; r.State != protocol.RolloutDone || r.Done < r.Machines {
		b.WriteString(formatRollout(r, "  "))
	}
	if len(s.Nodes)+len(s.Applicants) == 0 {
		return b.Bytes()
	}
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nNAME\tROLE\tADDRESS\tPHASE\tFOR\tCERTS END\tDETAIL")
	for _, n := range s.Nodes {
		phase, since, detail := string(n.Phase), n.Since, n.Detail
		if n.Silent {
			phase, since, detail = "silent", cmp.Or(n.Seen, n.Since), "last phase: "+phase
		}
		if n.Upgrade != "" {
			detail = "being upgraded: " + n.Upgrade
		}
		if n.Removal != "" {
			detail = "being removed: " + n.Removal
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", n.Name, n.Role, n.Address, phase, age(s.Time.Sub(since)), firstEnd(n, s.Time), detail)
	}
	for _, a := range s.Applicants {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t-\tkey %s, from %s\n", a.Name, a.Role, a.Address, admissionOf(a), age(s.Time.Sub(a.Since)), a.Key, a.Source)
	}
	_ = table.Flush() // A buffer takes everything.
	writeProblems(&b, s)
	return b.Bytes()
}

func admissionOf(a protocol.Applicant) string {
	if a.Pending {
		return "pending"
	}
	return "refused"
}

func writeProblems(w io.Writer, s protocol.Status) {
	for _, n := range s.Nodes {
		if n.Error != "" || len(n.Advice) > 0 {
			fmt.Fprintf(w, "\n%s:\n", n.Name)
		}
		if n.Error != "" {
			fmt.Fprintf(w, "  last error: %s\n", n.Error)
		}
		for _, advice := range n.Advice {
			fmt.Fprintf(w, "  %s\n", advice)
		}
	}
	for _, a := range s.Applicants {
		fmt.Fprintf(w, "\n%s (%s, key %s):\n  %s\n", a.Name, admissionOf(a), a.Key, a.Reason)
	}
}

// age keeps the two largest units.
func age(d time.Duration) string {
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
