package client

import (
	"context"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// Status returns where the cluster stands, waiting like Poll.
func (c *Client) Status(ctx context.Context, afterRevision string) (protocol.Status, error) {
	return call[protocol.Status](ctx, c, protocol.RouteStatus, protocol.PollWait, protocol.Poll{After: afterRevision})
}

// Access has a kubeconfig's certificate signed by the cluster's CA.
func (c *Client) Access(ctx context.Context, r protocol.AccessRequest) (protocol.Access, error) {
	return call[protocol.Access](ctx, c, protocol.RouteAccess, 0, r)
}

// Approve lets in the waiting machine of that name, or else the next to ask for it.
func (c *Client) Approve(ctx context.Context, r protocol.NodeRequest) (protocol.Approval, error) {
	return call[protocol.Approval](ctx, c, protocol.RouteApprove, 0, r)
}

// Revoke shuts a node's key out for good, and frees its name.
func (c *Client) Revoke(ctx context.Context, r protocol.NodeRequest) error {
	return tell(ctx, c, protocol.RouteRevoke, 0, r)
}

// Logs fetches the tail of a node's log.
func (c *Client) Logs(ctx context.Context, name string) (protocol.Log, error) {
	return call[protocol.Log](ctx, c, protocol.RouteLogs, protocol.PollWait, protocol.NodeRequest{Name: name})
}

// Apply replaces the manifest that the rendezvous serves.
func (c *Client) Apply(ctx context.Context, m manifests.Manifest) (protocol.Applied, error) {
	return call[protocol.Applied](ctx, c, protocol.RouteApply, 0, m)
}

// Change plans a manifest and, unless it is a dry run, starts bringing the cluster to it.
func (c *Client) Change(ctx context.Context, r protocol.ChangeRequest) (protocol.ChangePlan, error) {
	return call[protocol.ChangePlan](ctx, c, protocol.RouteChange, 0, r)
}

// Credentials says which credentials work.
func (c *Client) Credentials(ctx context.Context) (protocol.Credentials, error) {
	return call[protocol.Credentials](ctx, c, protocol.RouteCredentials, 0, protocol.Empty{})
}

// Rotate starts a new generation of enrolment credentials.
func (c *Client) Rotate(ctx context.Context, r protocol.RotateRequest) (protocol.RenderKey, error) {
	return call[protocol.RenderKey](ctx, c, protocol.RouteRotate, 0, r)
}

// Expire ends credentials, now or later.
func (c *Client) Expire(ctx context.Context, r protocol.ExpireRequest) (protocol.Credentials, error) {
	return call[protocol.Credentials](ctx, c, protocol.RouteExpire, 0, r)
}

// RevokeUser ends the kubeconfigs that a user has.
func (c *Client) RevokeUser(ctx context.Context, r protocol.UserRequest) (protocol.Credentials, error) {
	return call[protocol.Credentials](ctx, c, protocol.RouteRevokeUser, 0, r)
}

// Enforcement says which API servers refuse all that is revoked.
func (c *Client) Enforcement(ctx context.Context) (protocol.Enforcement, error) {
	return call[protocol.Enforcement](ctx, c, protocol.RouteEnforcement, 0, protocol.Empty{})
}

// Rejoin makes room for a member of the rendezvous that has lost its data.
func (c *Client) Rejoin(ctx context.Context, r protocol.RejoinRequest) error {
	return tell(ctx, c, protocol.RouteRejoin, 0, r)
}

// OfferImage returns the blobs that the rendezvous lacks, and has it drop those that are not offered.
func (c *Client) OfferImage(ctx context.Context, offer protocol.ImageOffer) (protocol.ImageOffer, error) {
	return call[protocol.ImageOffer](ctx, c, protocol.RouteImageOffer, 0, offer)
}

// PutImageBlob sends one of them.
func (c *Client) PutImageBlob(ctx context.Context, blob protocol.ImageBlob) error {
	return tell(ctx, c, protocol.RouteImagePut, protocol.PollWait, blob)
}

// Renew has the operator's certificate signed again.
func (c *Client) Renew(ctx context.Context) (protocol.Renewal, error) {
	return call[protocol.Renewal](ctx, c, protocol.RouteRenew, 0, protocol.Empty{})
}

// Remove starts a removal, which the rendezvous carries through, or says where one stands.
func (c *Client) Remove(ctx context.Context, r protocol.RemoveRequest) (protocol.RemovalPlan, error) {
	return call[protocol.RemovalPlan](ctx, c, protocol.RouteRemove, 0, r)
}

// Backup fetches the rendezvous' records, and has a control plane take a snapshot.
func (c *Client) Backup(ctx context.Context, r protocol.BackupRequest) (protocol.Backup, error) {
	return call[protocol.Backup](ctx, c, protocol.RouteBackup, 0, r)
}

// BackupRead waits for a piece of that snapshot, and lets go of those before it.
func (c *Client) BackupRead(ctx context.Context, p protocol.Piece) (protocol.Piece, error) {
	return call[protocol.Piece](ctx, c, protocol.RouteBackupRead, protocol.PollWait, p)
}

// Upgrade starts a rollout, which the rendezvous carries through, or says where one stands.
func (c *Client) Upgrade(ctx context.Context, r protocol.UpgradeRequest) (protocol.UpgradePlan, error) {
	return call[protocol.UpgradePlan](ctx, c, protocol.RouteUpgrade, 0, r)
}
