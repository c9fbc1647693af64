package networkd

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/manifests"
)

const (
	// folder lasts, so that later boots have the network before kiln-boot runs.
	folder = "/etc/systemd/network"
	// stale exists while networkd may not have read the files.
	stale = "/run/kiln/network-stale"
	// patience allows for a switch that is slow to bring a port up.
	patience = time.Minute
)

// Apply configures the interfaces. If that changes them it waits for their static
// addresses, so that the node does not enrol with a lease that it is about to lose.
func Apply(ctx context.Context, interfaces map[string]manifests.Interface) error {
	changed, err := write(folder, interfaces)
	if changed {
		if _, err := host.WriteFile(stale, nil, 0o600); err != nil {
			return err
		}
	}
	if err != nil || !host.Exists(stale) {
		return err
	}
	// A reload by itself would be lost on a networkd that is still starting.
	for _, verb := range []string{"start", "reload"} {
		if err := host.Systemctl(ctx, verb, "systemd-networkd.service"); err != nil {
			return err
		}
	}
	if err := os.Remove(stale); err != nil {
		return err
	}
	return await(ctx, interfaces)
}

// await only warns when its time is up: a spare port may have no cable.
func await(ctx context.Context, interfaces map[string]manifests.Interface) error {
	for deadline := time.Now().Add(patience); ; {
		have, err := net.InterfaceAddrs()
		if err != nil {
			return err
		}
		var missing []string
		for name, i := range interfaces {
			for _, want := range staticAddresses(i) {
				if !slices.ContainsFunc(have, func(a net.Addr) bool { return a.String() == want.String() }) {
					missing = append(missing, want.String()+" on "+name)
				}
			}
		}
		if len(missing) == 0 {
			return nil
		}
		if time.Now().After(deadline) {
			slog.Warn(fmt.Sprintf("still without %s after %s; check the cable and the interface's name or mac, for the machine has %s", strings.Join(missing, ", "), patience, links()))
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func links() string {
	all, _ := net.Interfaces()
	var names []string
	for _, link := range all {
		if len(link.HardwareAddr) > 0 {
			names = append(names, link.Name+" ("+link.HardwareAddr.String()+")")
		}
	}
	return strings.Join(names, ", ")
}
