package main

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/cmd/kiln/internal/display"
)

func newStatus(g *globals) *cobra.Command {
	var watch, asJSON, certificates bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each node's status, and what to do about any that is stuck",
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
			_, err = io.WriteString(cmd.OutOrStdout(), formatStatus(display.TerminalOf(cmd.OutOrStdout()), status))
			return err
		}),
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "show each change until interrupted")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON; with --watch, one line for each change")
	cmd.Flags().BoolVar(&certificates, "certificates", false, "list every certificate and when it expires")
	cmd.MarkFlagsMutuallyExclusive("certificates", "watch")
	return cmd
}

func watchStatus(cmd *cobra.Command, o connection, asJSON bool) error {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	screen := display.On(out)
	redraw := screen.Terminal().Live() && !asJSON
	var last protocol.Status
	if redraw {
		// The terminal has echoed Ctrl-C below the last frame.
		defer fmt.Fprint(out, "\r"+ansi.EraseLineRight)
	}
	var after, lastFailure string
	for {
		if redraw {
			after = "" // On a terminal the times must move too.
		}
		status, err := o.Rendezvous.Status(ctx, after)
		switch {
		case ctx.Err() != nil:
			return nil
		case protocol.CodeOf(err) == protocol.CodeRetry && redraw:
			screen.Frame(statusFrame(screen.Terminal(), last, err.Error()+"; trying again"))
			err = nil
		case protocol.CodeOf(err) == protocol.CodeRetry:
			if err.Error() != lastFailure {
				fmt.Fprintf(cmd.ErrOrStderr(), "%s; trying again\n", display.Plain(err.Error()))
			}
			lastFailure, err = err.Error(), nil
		case err != nil:
		case redraw:
			last = status
			screen.Frame(statusFrame(screen.Terminal(), status, ""))
		case status.Revision == after:
		case asJSON:
			err = json.NewEncoder(out).Encode(status)
		default:
			_, err = fmt.Fprintf(out, "%s\n", formatStatus(display.Terminal{}, status))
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
