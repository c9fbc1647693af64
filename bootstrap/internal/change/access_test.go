package change

import (
	"fmt"
	"net/netip"
	"testing"
)

func TestAccessChangesWhileARestartWaits(t *testing.T) {
	was := desired(t, parse(t, machines), "control-plane")
	is := desired(t, parse(t, machines+`cluster: {logLevel: 2, metadataService: {allow: [a]},
  node: {firewall: {default: deny}, userData: {cloudInit: {ssh_authorized_keys: [b]}}}}`), "control-plane")
	is.Machine.SSHKeys = []string{"c"}
	held := Hold(was, is)
	if got := fmt.Sprint(held.Cluster.LogLevel, held.Cluster.MetadataService.Allow, held.Machine.Firewall.Denies(), held.Machine.Logins()); got != "0 [a] true map[kiln:[c b]]" {
		t.Errorf("the node acts on %s", got)
	}

	// A backup's manifest must not bring back a key, nor its roster shut out a control plane.
	is.EtcdClients, was.EtcdClients, was.Frozen = []netip.Addr{netip.MustParseAddr("192.0.2.2")}, []netip.Addr{netip.MustParseAddr("192.0.2.1")}, true
	held = Hold(Hold(is, was), was)
	if got := fmt.Sprint(held.Machine.SSHKeys, held.EtcdClients); got != "[c] [192.0.2.1 192.0.2.2]" {
		t.Errorf("after a restore the node acts on %s", got)
	}
}
