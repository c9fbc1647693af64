package main

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/operator"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/cmd/kiln/internal/display"
	"github.com/kiln/kiln/manifests"
)

type logsOptions struct {
	query  protocol.LogQuery
	since  time.Duration
	follow bool
}

func newLogs(g *globals) *cobra.Command {
	var o logsOptions
	cmd := &cobra.Command{
		Use:   "logs NAME",
		Short: "Print a node's log, without SSH",
		Long: `Print a node's log, without SSH.

Without flags it prints the last lines of each of kiln-boot, containerd, the
kubelet, etcd, the balancers and the control plane's programs, merged by time.
It needs none of those but kiln-boot to be running. Secrets are hidden.`,
		Example: `  kiln node logs w3
  kiln node logs w3 --unit containerd --follow
  kiln node logs cp1 --unit kube-apiserver --since 10m
  kiln node logs w3 --kernel --previous`,
		Args:    cobra.ExactArgs(1),
		PreRunE: o.check,
		RunE:    g.asOperator(o.run),
	}
	flags := cmd.Flags()
	flags.StringVarP(&o.query.Unit, "unit", "u", "", "only this unit of systemd, or this container of kube-system")
	flags.BoolVarP(&o.query.Kernel, "kernel", "k", false, "only the kernel's messages")
	flags.BoolVar(&o.query.All, "all", false, "the whole journal")
	flags.BoolVarP(&o.query.Previous, "previous", "p", false, "of the boot before this one")
	flags.BoolVar(&o.follow, "follow", false, "print new lines until interrupted")
	flags.IntVarP(&o.query.Lines, "lines", "n", 0, "how many of the last lines, or 0 for all (default 1000, or 100 of each program)")
	flags.DurationVar(&o.since, "since", 0, "all lines that are no older than this")
	cmd.MarkFlagsMutuallyExclusive("unit", "kernel", "all")
	cmd.MarkFlagsMutuallyExclusive("previous", "follow")
	return cmd
}

func (o *logsOptions) check(cmd *cobra.Command, _ []string) error {
	switch q := &o.query; {
	case o.since < 0:
		return manifests.Inputf("--since cannot be %s; give a time such as 10m", o.since)
	case o.since > 0:
		q.Since = time.Now().Add(-o.since)
	case cmd.Flags().Changed("lines"):
	case q.Unit != "" || q.Kernel || q.All:
		q.Lines = 1000
	default:
		q.Lines = 100
	}
	if err := (protocol.Question{Log: o.query}).Check(); err != nil {
		return manifests.Inputf("%w", err)
	}
	return nil
}

func (o *logsOptions) run(cmd *cobra.Command, op connection, args []string) error {
	empty := true
	err := op.ReadLog(cmd.Context(), args[0], o.query, o.follow, func(text string) error {
		empty = empty && text == ""
		_, err := io.WriteString(cmd.OutOrStdout(), display.Plain(text))
		return err
	}, func(e operator.Event) {
		if p, ok := e.(operator.Progress); ok {
			fmt.Fprintln(cmd.ErrOrStderr(), display.Line(p.Lines[0]))
		}
	})
	switch {
	case o.follow && cmd.Context().Err() != nil:
		return nil
	case err == nil && empty:
		fmt.Fprintf(cmd.ErrOrStderr(), "%s has no such lines; --all prints its whole journal.\n", args[0])
	}
	return err
}
