package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/operator/check"
	"github.com/kiln/kiln/manifests"
)

type checkOptions struct {
	kubeconfig string
	timeout    time.Duration
	asJSON     bool
}

func newCheck(g *globals) *cobra.Command {
	var o checkOptions
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check that the cluster works",
		Long: `Check that the cluster works: the API and etcd are healthy, the manifest's nodes are Ready,
the system pods run, a pod reaches a pod on another node and a Service by its DNS name,
a NetworkPolicy blocks, and kiln status finds no problem.

It runs a few pods of the built-in probe image in a namespace that it then deletes, and pulls nothing.`,
		Example: `  kiln check
  kiln check --kubeconfig admin.conf --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.timeout < 0 {
				return manifests.Inputf("--timeout is negative; give a time such as 2m")
			}
			if o.kubeconfig != "" {
				return o.withoutRendezvous(cmd, g)
			}
			return g.asOperator(o.withRendezvous)(cmd, args)
		},
	}
	cmd.Flags().StringVar(&o.kubeconfig, "kubeconfig", "", "use this `file`, which has a client certificate, and not the rendezvous")
	cmd.Flags().DurationVar(&o.timeout, "timeout", 0, "how long the checks may take to pass (default 2m, or 10m in an emulated lab)")
	cmd.Flags().BoolVar(&o.asJSON, "json", false, "print JSON")
	return cmd
}

func (o checkOptions) withRendezvous(cmd *cobra.Command, op connection, _ []string) error {
	target, err := op.CheckTarget(cmd.Context(), o.timeout)
	if err != nil {
		return err
	}
	return o.run(cmd, target, op.lab)
}

func (o checkOptions) withoutRendezvous(cmd *cobra.Command, g *globals) error {
	m, err := g.manifestInUse()
	if err != nil {
		return err
	}
	kubeconfig, err := os.ReadFile(o.kubeconfig)
	if err != nil {
		return manifests.Inputf("--kubeconfig: %w", err)
	}
	api, err := kube.FromKubeconfig(kubeconfig)
	if err != nil {
		return manifests.Inputf("%s: %w; kiln kubeconfig writes one that works", o.kubeconfig, err)
	}
	l, err := lab.Find(g.stateDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return o.run(cmd, check.Cluster{API: api, Manifest: m}, l)
}

func (o checkOptions) run(cmd *cobra.Command, c check.Cluster, l *lab.Lab) error {
	defer c.API.Close()
	if o.timeout == 0 {
		if o.timeout = 2 * time.Minute; l != nil && l.Platform.Emulated() {
			o.timeout = 10 * time.Minute
		}
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Checking %s, for at most %s\n", c.Manifest.Name, o.timeout)
	report := check.Run(cmd.Context(), c, o.timeout)
	if err := cmd.Context().Err(); err != nil {
		return err
	}
	var failed []string
	for _, r := range report.Checks {
		verdict := "ok"
		if !r.OK {
			verdict, failed = "FAILED", append(failed, r.Name)
		}
		if !o.asJSON {
			fmt.Fprintf(cmd.OutOrStdout(), "%-6s  %-11s  %s\n", verdict, r.Name, r.Detail)
		}
	}
	if o.asJSON {
		if err := printJSON(cmd.OutOrStdout(), report); err != nil {
			return err
		}
	}
	if !report.OK {
		return fmt.Errorf("these checks failed: %s", strings.Join(failed, ", "))
	}
	return nil
}
