package podnet

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

// stopStrays ends the sandboxes whose addresses are of a share that went with an earlier
// Node. Nothing routes to them, and the kubelet would leave them running. It makes new ones.
func stopStrays(ctx context.Context, leaseDir string, self Member) error {
	leases, err := filepath.Glob(filepath.Join(leaseDir, cniName, "*"))
	for _, path := range leases {
		address, notLease := netip.ParseAddr(filepath.Base(path))
		if notLease != nil || slices.ContainsFunc(self.subnets(), func(p netip.Prefix) bool { return p.Contains(address) }) {
			continue
		}
		// Stopping a sandbox removes all its leases.
		text, _ := os.ReadFile(path)
		if sandbox := strings.Fields(string(text)); len(sandbox) > 0 {
			err = errors.Join(err, host.Run(ctx, "crictl", "--timeout", "30s", "stopp", sandbox[0]))
		}
	}
	return err
}
