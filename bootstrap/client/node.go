package client

import (
	"context"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// Enrol trades a credential for a name and a certificate.
func (c *Client) Enrol(ctx context.Context, e protocol.Enrolment) (protocol.Identity, error) {
	return call[protocol.Identity](ctx, c, protocol.RouteEnrol, 0, e)
}

// Poll returns the node's desired state as soon as its revision is other than
// afterRevision, and unchanged after protocol.PollWait.
func (c *Client) Poll(ctx context.Context, afterRevision string) (protocol.DesiredState, error) {
	return call[protocol.DesiredState](ctx, c, protocol.RoutePoll, protocol.PollWait, protocol.Poll{After: afterRevision})
}

// Report says where the node stands and renews its lease. A lost lease is no
// error here: the desired state tells of it.
func (c *Client) Report(ctx context.Context, r protocol.Report) error {
	_, err := call[protocol.Empty](ctx, c, protocol.RouteReport, 0, r)
	return err
}

// Commit records a finished init or join. After CodeRetry its outcome is
// unknown, and the node must ask again before it wipes anything.
func (c *Client) Commit(ctx context.Context, commit protocol.Commit) error {
	_, err := call[protocol.Empty](ctx, c, protocol.RouteCommit, 0, commit)
	return err
}

// Secrets fetches the key material that the node's duties need.
func (c *Client) Secrets(ctx context.Context, r protocol.SecretsRequest) (protocol.Secrets, error) {
	return call[protocol.Secrets](ctx, c, protocol.RouteSecrets, 0, r)
}

// Addons fetches what a control plane is to apply.
func (c *Client) Addons(ctx context.Context) (protocol.Addons, error) {
	return call[protocol.Addons](ctx, c, protocol.RouteAddons, protocol.PollWait, protocol.Empty{})
}

// Settle hands in the results of tasks.
func (c *Client) Settle(ctx context.Context, results []protocol.TaskResult) error {
	_, err := call[protocol.Empty](ctx, c, protocol.RouteSettle, 0, protocol.Settlement{Results: results})
	return err
}
