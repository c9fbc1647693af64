package operator

import (
	"context"
	"errors"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// enforcementWait is many times what a control plane that is well needs.
const enforcementWait = 20 * time.Second

// AwaitEnforcement follows a revocation until every live control plane has confirmed it, or should have.
func (c *Cluster) AwaitEnforcement(ctx context.Context) (last protocol.Enforcement, err error) {
	var heard bool
	err = follower{what: "revocation", timeout: enforcementWait, every: 200 * time.Millisecond, show: func([]string) {}}.
		follow(ctx, func(ctx context.Context) ([]string, bool, error) {
			e, err := c.Rendezvous.Enforcement(ctx)
			if err == nil {
				last, heard = e, true
			}
			return nil, err == nil && e.Pending == nil, err
		})
	if heard && errors.Is(err, errTimeout) {
		err = nil
	}
	return last, err
}
