package main

import (
	"time"

	"github.com/spf13/cobra"
)

const kubeconfigLife = 24 * time.Hour

func newKubeconfig(g *globals) *cobra.Command {
	var life time.Duration
	cmd := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print an administrator's kubeconfig for the cluster",
		Long: `Print an administrator's kubeconfig for the cluster.

Its key is made here and never sent. Kubernetes cannot revoke a certificate, so
keep --life short and run this again when it expires.`,
		Example: `  kiln kubeconfig > .kiln/kubeconfig && kubectl --kubeconfig .kiln/kubeconfig get nodes
  kiln kubeconfig --life 15m`,
		Args: cobra.NoArgs,
		RunE: g.asOperator(func(cmd *cobra.Command, o connection, _ []string) error {
			if _, err := seconds("life", life); err != nil {
				return err
			}
			config, err := o.Kubeconfig(cmd.Context(), life)
			if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(config)
			return err
		}),
	}
	cmd.Flags().DurationVar(&life, "life", kubeconfigLife, "how long the certificate is valid")
	return cmd
}
