package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/cmd/kiln/internal/display"
	"github.com/kiln/kiln/manifests"
)

type statusOptions struct {
	watch, wait, asJSON, certificates bool
	timeout                           time.Duration
}

func newStatus(g *globals) *cobra.Command {
	var s statusOptions
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each node's status, and what to do about any that is stuck",
		Long: `Show each node's status, and what to do about any that is stuck.

It asks the machines for a sign of life first, and gives them three seconds.

With --wait, it first waits until all is well: the cluster takes writes, every machine
of the manifest is ready and has no problem, the add-ons are applied, and no
upgrade, apply or removal is under way. After --timeout it exits with 1.`,
		Example: `  kiln status
  kiln status --watch
  kiln status --wait --timeout 10m
  kiln status --certificates
  kiln status --json | jq -r '.nodes[] | select(.ready | not) | .name'`,
		Args:    cobra.NoArgs,
		PreRunE: s.check,
		RunE:    g.asOperator(s.run),
	}
	flags := cmd.Flags()
	flags.BoolVarP(&s.watch, "watch", "w", false, "show each change until interrupted")
	flags.BoolVar(&s.wait, "wait", false, "wait until all is well")
	flags.DurationVar(&s.timeout, "timeout", 0, "how long to --wait (default: no limit)")
	flags.BoolVar(&s.asJSON, "json", false, "print JSON; with --watch, one line for each change")
	flags.BoolVar(&s.certificates, "certificates", false, "list every certificate and when it expires")
	cmd.MarkFlagsMutuallyExclusive("certificates", "watch")
	cmd.MarkFlagsMutuallyExclusive("wait", "watch")
	return cmd
}

func (s *statusOptions) check(cmd *cobra.Command, _ []string) error {
	switch given := cmd.Flags().Changed("timeout"); {
	case given && !s.wait:
		return manifests.Inputf("--timeout is for --wait; give both")
	case given && s.timeout <= 0:
		return manifests.Inputf("--timeout cannot be %s; give a time such as 10m", s.timeout)
	}
	return nil
}

func (s *statusOptions) run(cmd *cobra.Command, o connection, _ []string) (err error) {
	var status protocol.Status
	switch {
	case s.watch:
		return watchStatus(cmd, o, s.asJSON)
	case s.wait:
		report, done := watchRollout(cmd, "")
		status, err = o.AwaitWell(cmd.Context(), s.timeout, report)
		done()
	default:
		status, err = o.Rendezvous.StatusNow(cmd.Context())
	}
	// A wait that fails still shows how things stand.
	if err != nil && status.Cluster == "" {
		return err
	}
	return cmp.Or(err, s.print(cmd.OutOrStdout(), status))
}

func (s *statusOptions) print(out io.Writer, status protocol.Status) error {
	switch {
	case s.asJSON:
		return printJSON(out, status)
	case s.certificates:
		return printCertificates(out, status)
	}
	_, err := io.WriteString(out, formatStatus(display.TerminalOf(out), status))
	return err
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
		var status protocol.Status
		var err error
		// On a terminal the times must move too.
		if redraw || after == "" {
			status, err = o.Rendezvous.StatusNow(ctx)
		} else {
			status, err = o.Rendezvous.Status(ctx, after)
		}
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
