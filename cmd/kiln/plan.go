package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/manifests"
)

func newPlan(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Show the cluster that the manifest describes, and how far it can grow",
		Example: `  kiln plan
  kiln plan --set cluster.network.nodePrefix=26 --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			m, err := g.manifest()
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), m.Plan())
			}
			return printPlan(cmd.OutOrStdout(), m.Plan())
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the plan as JSON")
	return cmd
}

func printPlan(w io.Writer, p manifests.Plan) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	line := func(format string, args ...any) { fmt.Fprintf(table, format+"\n", args...) }
	line("Cluster %s, Kubernetes %s\n", p.Name, p.Kubernetes)

	line("ROLE\tCOUNT\tNAME\tADDRESS\tRUNS AS")
	for _, row := range p.Machines {
		address := "any"
		if row.IP.IsValid() {
			address = row.IP.String()
		}
		var runs []string
		for _, duty := range row.Runs {
			runs = append(runs, string(duty))
		}
		line("%s\t%d\t%s\t%s\t%s", row.Role, row.Count, cmp.Or(row.Name, "any"), address, strings.Join(runs, ", "))
	}

	where := cmp.Or(strings.Join(p.Rendezvous, ", "), "not set; only the lab can run this cluster")
	if p.Hosted {
		where = "on the control planes: " + cmp.Or(strings.Join(p.Rendezvous, ", "), "outside the lab they need addresses")
	}
	line("\nRendezvous\t%s", where)
	line("API\tnodes reach the control planes %s", cmp.Or(map[manifests.EndpointMode]string{
		manifests.EndpointExternal: "through your balancer " + p.Endpoint.Address,
		manifests.EndpointVIP:      "at the virtual IP " + p.Endpoint.Address,
		manifests.EndpointLB:       "through the lb machines",
	}[p.Endpoint.Mode], "directly"))
	if p.Endpoint.PublicName != "" {
		line("\tkubeconfigs point at %s", p.Endpoint.PublicName)
	}
	place := "machines that run etcd"
	if p.Etcd.Stacked {
		place = "control planes"
	}
	line("etcd\ton the %s: %d, of which %d may fail", place, p.Etcd.Members, p.Etcd.Spare)

	n, c := p.Network, p.Capacity
	line("Pods\t%s, a /%d for each node: %d addresses", n.Pods, n.NodePrefix, c.PodAddresses)
	if n.DualStack() {
		line("\t%s, a /%d for each node", n.IPv6.Pods, n.IPv6.NodePrefix)
	}
	line("Services\t%s: %d addresses, named under %s", n.Services, c.Services, n.DNSDomain)
	if n.DualStack() {
		line("\t%s", n.IPv6.Services)
	}
	line("Nodes\t%d of the %d that the pod range has room for", c.Nodes, c.MaxNodes)
	return table.Flush()
}
