package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

const kubeconfigLife = 24 * time.Hour

func newKubeconfig(g *globals) *cobra.Command {
	var life time.Duration
	var person protocol.Person
	cmd := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print a kubeconfig for the cluster, for yourself or in a person's name",
		Long: `Print a kubeconfig for the cluster, for yourself or in a person's name.

Without --user it is an administrator's, for the user kiln:OPERATOR. Its key is
made here and never sent. kiln credential list shows it, and kiln credential
revoke --user ends it.

view and edit are Kubernetes' roles of those names in every namespace, and may
also read Nodes. admin is cluster-admin. With none, only your own bindings to
the user and the groups apply.`,
		Example: `  kiln kubeconfig > .kiln/kubeconfig && kubectl --kubeconfig .kiln/kubeconfig get nodes
  kiln kubeconfig --life 15m
  kiln kubeconfig --user alice --access edit --life 720h
  kiln kubeconfig --user bob --access none --group team-a`,
		Args: cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			switch given := cmd.Flags().Changed; {
			case given("user"):
				if err := person.Check(); err != nil {
					return manifests.Inputf("%w", err)
				}
			case given("access"), given("group"):
				return manifests.Inputf("--access and --group are for a person's kubeconfig; add --user NAME")
			default:
				person = protocol.Person{}
			}
			return nil
		},
		RunE: g.asOperator(func(cmd *cobra.Command, o connection, _ []string) error {
			if _, err := seconds("life", life); err != nil {
				return err
			}
			config, err := o.KubeconfigFor(cmd.Context(), person, life)
			if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(config)
			return err
		}),
	}
	cmd.Flags().DurationVar(&life, "life", kubeconfigLife, "how long the certificate is valid")
	cmd.Flags().StringVar(&person.User, "user", "", "the `name` by which the cluster knows the person")
	cmd.Flags().StringVar((*string)(&person.Access), "access", string(protocol.AccessView), "the person's `level`: view, edit, admin or none")
	cmd.Flags().StringSliceVar(&person.Groups, "group", nil, "a `group` that the person is in; repeat it for more")
	return cmd
}
