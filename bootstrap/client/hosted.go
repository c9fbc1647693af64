package client

import (
	"context"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// Host says how kiln-rendezvous stands on a control plane, and returns what it is to do.
func Host(ctx context.Context, c *Client, r protocol.HostReport) (protocol.HostOrders, error) {
	return call[protocol.HostOrders](ctx, c, protocol.RouteHost, 0, r)
}

// Move has the rendezvous give its place up, or says whether it would.
func Move(ctx context.Context, c *Client, r protocol.MoveRequest) (protocol.Move, error) {
	return call[protocol.Move](ctx, c, protocol.RouteMove, 0, r)
}
