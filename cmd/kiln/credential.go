package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

func newCredential(g *globals) *cobra.Command {
	cmd := group("credential", "List, rotate and revoke the credentials in user-data, and kubeconfigs", newCredentialList(g), newRotate(g), newCredentialRevoke(g))
	addYes(cmd.PersistentFlags())
	return cmd
}

func newCredentialList(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "Show which credentials and kubeconfigs work, and until when",
		Example: "  kiln credential list",
		Args:    cobra.NoArgs,
		RunE: g.asOperator(func(cmd *cobra.Command, o connection, _ []string) error {
			all, err := o.Rendezvous.Credentials(cmd.Context())
			if err != nil {
				return err
			}
			if own := o.Keyring.Generation(); own != 0 && own < all.Generation {
				fmt.Fprintf(cmd.ErrOrStderr(), "%s still renders generation %d; bring the newest with kiln state export --as renderer from where it was rotated.\n", o.Keyring.Dir, own)
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), all)
			}
			return printCredentials(cmd.OutOrStdout(), all)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printCredentials(w io.Writer, all protocol.Credentials) error {
	var b strings.Builder
	fmt.Fprintf(&b, "The newest generation is %d.\n", all.Generation)
	for _, e := range all.Expiries {
		which := fmt.Sprintf("up to generation %d", e.Generation)
		switch {
		case e.Operator != "":
			which = "of the operator " + e.Operator
		case e.Node != "":
			which += " for the node " + e.Node
		case e.Role != "":
			which += " for the role " + e.Role
		}
		verb := "ended"
		if e.At.After(time.Now()) {
			verb = "end"
		}
		fmt.Fprintf(&b, "Credentials %s %s at %s.\n", which, verb, e.At.Local().Format(time.RFC3339))
	}
	if len(all.Kubeconfigs) > 0 {
		table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
		fmt.Fprint(table, "\nKUBECONFIG OF\tACCESS\tGROUPS\tMADE BY\tEXPIRES\n")
		for _, k := range all.Kubeconfigs {
			end := k.Expires.Local().Format(time.RFC3339)
			if k.Revoked {
				end = "revoked"
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", k.User, k.Access, cmp.Or(strings.Join(k.Groups, ","), "-"), k.By, end)
		}
		_ = table.Flush() // A Builder never fails.
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func newRotate(g *globals) *cobra.Command {
	var overlap time.Duration
	cmd := &cobra.Command{
		Use:   "rotate",
		Short: "Start a new generation of credentials, and expire the old after an overlap",
		Long: `Start a new generation of credentials, and expire the old after an overlap.

From now on kiln render uses the new one. Render again, and replace the user-data
wherever machines are started from it. Admitted machines are not affected.`,
		Example: `  kiln credential rotate
  kiln credential rotate --overlap 0`,
		Args: cobra.NoArgs,
		RunE: g.asOperator(func(cmd *cobra.Command, o connection, _ []string) error {
			overlapSeconds, err := seconds("overlap", overlap)
			if err != nil {
				return err
			}
			key, err := o.Rendezvous.Rotate(cmd.Context(), protocol.RotateRequest{OverlapSeconds: overlapSeconds})
			if err != nil {
				return err
			}
			if err := o.Keyring.SetRenderKey(key); err != nil {
				return fmt.Errorf("generation %d has begun, but its key was not kept: %w; fix that and rotate again", key.Generation, err)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Generation %d has begun. Render the user-data again: the old works for %s at most.\n", key.Generation, overlap)
			return err
		}),
	}
	cmd.Flags().DurationVar(&overlap, "overlap", 24*time.Hour, "how long the old credentials keep working")
	return cmd
}

func newCredentialRevoke(g *globals) *cobra.Command {
	var r protocol.ExpireRequest
	var after time.Duration
	var all bool
	var user protocol.UserRequest
	cmd := &cobra.Command{
		Use:   "revoke (--role ROLE | --node NAME | --all | --operator NAME | --user NAME)",
		Short: "Revoke credentials, now or after a time",
		Long: `Revoke credentials, now or after a time.

--role, --node and --all cover every credential that can be rendered for those, until the next
kiln credential rotate. Admitted machines are not affected: see kiln node revoke.

--operator also ends every kubeconfig that the operator has made, for anyone. --user ends the
kubeconfigs that a user has now; later ones work. The API servers refuse them within seconds,
and close all their connections once, so that open watches and sessions end.`,
		Example: `  kiln credential revoke --role control-plane
  kiln credential revoke --all --after 72h
  kiln credential revoke --operator alice
  kiln credential revoke --user bob`,
		Args: cobra.NoArgs,
		RunE: g.asOperator(func(cmd *cobra.Command, o connection, _ []string) (err error) {
			if !all && r.Role+r.Node+r.Operator+user.User == "" {
				return manifests.Inputf("the name is empty; say whose credentials to revoke, or give --all")
			}
			if user.Forgotten && user.User == "" {
				return manifests.Inputf("--forgotten is for --user")
			}
			if r.Seconds, err = seconds("after", after); err != nil {
				return err
			}
			if err := confirm(cmd, "Revoke these credentials? That cannot be undone."); err != nil {
				return err
			}
			var left protocol.Credentials
			if user.User != "" {
				left, err = o.Rendezvous.RevokeUser(cmd.Context(), user)
			} else {
				left, err = o.Rendezvous.Expire(cmd.Context(), r)
			}
			if err != nil {
				return err
			}
			left.Kubeconfigs = slices.DeleteFunc(left.Kubeconfigs, func(k protocol.Kubeconfig) bool { return k.User != user.User && k.By != r.Operator })
			if err := printCredentials(cmd.OutOrStdout(), left); err != nil || r.Operator+user.User == "" {
				return err
			}
			return printEnforcement(cmd, o)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&r.Role, "role", "", "those rendered for this `role` and its named nodes")
	flags.StringVar(&r.Node, "node", "", "those rendered for the node of this `name`")
	flags.BoolVar(&all, "all", false, "those of every role and node")
	flags.StringVar(&r.Operator, "operator", "", "the certificates exported for the operator of this `name`, and the kubeconfigs made with them")
	flags.StringVar(&user.User, "user", "", "the kubeconfigs of the user of this `name`, as kiln credential list shows it")
	flags.BoolVar(&user.Forgotten, "forgotten", false, "with --user, go ahead although none is listed, as after a restore")
	flags.DurationVar(&after, "after", 0, "let them expire after this time")
	cmd.MarkFlagsOneRequired("role", "node", "all", "operator", "user")
	cmd.MarkFlagsMutuallyExclusive("role", "node", "all", "operator", "user")
	cmd.MarkFlagsMutuallyExclusive("user", "after")
	return cmd
}
