package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// printEnforcement says where a revocation holds, once it has had time to.
func printEnforcement(cmd *cobra.Command, o connection) error {
	e, err := o.AwaitEnforcement(cmd.Context())
	if err != nil {
		// The revocation itself is stored.
		_, err = fmt.Fprintf(cmd.ErrOrStderr(), "Could not learn whether the API servers refuse what is revoked: %v\n", err)
		return err
	}
	_, err = io.WriteString(cmd.OutOrStdout(), describeEnforcement(e))
	return err
}

func describeEnforcement(e protocol.Enforcement) string {
	var b strings.Builder
	for _, part := range []struct {
		names  []string
		format string
	}{
		{e.Done, "Revoked certificates are refused by the API server on %s.\n"},
		{e.Pending, "NOT confirmed by %s: kiln status says why.\n"},
		{e.Away, "No API server is known to be ready on %s. It takes up the revocation as it comes back.\n"},
		{e.Old, "Revoked certificates STILL WORK on %s, whose image is too old to refuse them: run kiln upgrade.\n"},
		{e.Revoked, "Revoked certificates may STILL WORK on the revoked %s, whose API server and etcd run on: run kiln node remove.\n" +
			"A control plane has the cluster's CA keys. If it was broken into, build a new cluster.\n"},
	} {
		if len(part.names) > 0 {
			fmt.Fprintf(&b, part.format, strings.Join(part.names, ", "))
		}
	}
	return b.String()
}
