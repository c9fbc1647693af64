package client

import (
	"context"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// StatusNow has the rendezvous call the roll first, which takes a few seconds if a machine has just gone.
func (c *Client) StatusNow(ctx context.Context) (protocol.Status, error) {
	return call[protocol.Status](ctx, c, protocol.RouteStatus, 0, protocol.StatusRequest{RollCall: true})
}

// Show returns all that the rendezvous knows of a node.
func (c Care) Show(ctx context.Context, name string) (protocol.NodeDetail, error) {
	return call[protocol.NodeDetail](ctx, c.Client, protocol.RouteShow, 0, protocol.NodeRequest{Name: name})
}
