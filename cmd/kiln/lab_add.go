package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/lab/supervisor"
)

func newLabAdd(g *labGlobals) *cobra.Command {
	var (
		role string
		f    waitFlags
	)
	cmd := &cobra.Command{
		Use:   "add --role ROLE",
		Short: "Boot one more machine, wait until it is Ready and print its name",
		Long: `Boot one more machine of a role, wait until it is Ready and print its name.

A control plane or an etcd member needs a vacant place in its role's count, and is approved
for it. A count that the manifest has raised since kiln lab up is applied first.`,
		Example: `  kiln lab add --role worker
  kiln lab add --role control-plane --set roles.control-plane.count=3`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.check(); err != nil {
				return err
			}
			l, name, err := g.add(cmd.Context(), role)
			if err == nil {
				err = f.wait(cmd, l, []string{name})
			}
			if err == nil && !f.noWait {
				err = loadMissed(cmd.Context(), l)
			}
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), name)
			}
			return err
		},
	}
	f.register(cmd)
	cmd.Flags().StringVar(&role, "role", "", "the machine's role")
	_ = cmd.MarkFlagRequired("role")
	return cmd
}

func (g *labGlobals) add(ctx context.Context, role string) (*lab.Lab, string, error) {
	m, err := g.portableManifest()
	if err != nil {
		return nil, "", err
	}
	l, err := g.find()
	if err != nil {
		return nil, "", err
	}
	lock, err := supervisor.Lock(ctx, g.stateDir())
	if err != nil {
		return nil, "", err
	}
	defer lock.Close()
	if _, err := supervisor.Do(ctx, l, supervisor.Request{Verb: supervisor.List}); err != nil {
		return nil, "", err
	}
	if err := l.Reload(); err != nil {
		return nil, "", err
	}
	o, err := connectLab(l)
	if err != nil {
		return nil, "", err
	}
	defer o.Close()
	node, err := l.Add(ctx, o.Rendezvous, m, role)
	if err == nil {
		_, err = supervisor.Do(ctx, l, supervisor.Request{Verb: supervisor.Start, Names: []string{node.Name}})
	}
	return l, node.Name, err
}
