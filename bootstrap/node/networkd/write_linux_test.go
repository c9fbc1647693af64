package networkd

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/manifests"
)

// The image's own networkd is given the same kinds of interface in test/vm.
func TestFiles(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "10-other.network"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	step := func(interfaces map[string]manifests.Interface, wantChange bool, want string) {
		t.Helper()
		changed, err := write(dir, interfaces)
		entries, _ := os.ReadDir(dir)
		var got []string
		for _, e := range entries {
			text, _ := os.ReadFile(filepath.Join(dir, e.Name()))
			got = append(got, strings.Join(append([]string{e.Name()}, strings.Fields(string(text))...), " "))
		}
		if err != nil || changed != wantChange || strings.Join(got, "\n") != want {
			t.Errorf("changed %t, %v, and the files are\n%s", changed, err, strings.Join(got, "\n"))
		}
	}
	interfaces := map[string]manifests.Interface{
		"a":     {MAC: "52:54:00:00:00:01"},
		"bond0": {Bond: manifests.Bond{Members: []string{"a", "eth1"}, Mode: "802.3ad"}, MTU: 9000, DHCP: true},
		"vlan7": {VLAN: manifests.VLAN{ID: 7, Link: "bond0"}, Addresses: []string{"192.0.2.11/24"}, Routes: []manifests.Route{
			{To: "default", Via: "192.0.2.1", Metric: 5}, {To: "10.0.0.0/8", Via: "203.0.113.1"},
		}},
	}
	const want = `08-kiln-a.network [Match] PermanentMACAddress=52:54:00:00:00:01 [Link] [Network] Bond=bond0 LinkLocalAddressing=no IPv6AcceptRA=no
08-kiln-bond0.netdev [NetDev] Name=bond0 Kind=bond MACAddress=none [Bond] Mode=802.3ad MIIMonitorSec=100ms
08-kiln-bond0.network [Match] Name=bond0 [Link] MTUBytes=9000 [Network] VLAN=vlan7 DHCP=ipv4 [DHCPv4] ClientIdentifier=mac UseDomains=yes UseMTU=false
08-kiln-eth1.network [Match] Name=eth1 [Link] [Network] Bond=bond0 LinkLocalAddressing=no IPv6AcceptRA=no
08-kiln-vlan7.netdev [NetDev] Name=vlan7 Kind=vlan [VLAN] Id=7
08-kiln-vlan7.network [Match] Name=vlan7 [Link] [Network] Address=192.0.2.11/24 [Route] Gateway=192.0.2.1 Metric=5 [Route] Destination=10.0.0.0/8 Gateway=203.0.113.1 GatewayOnLink=yes
10-other.network`
	step(interfaces, true, want)
	step(interfaces, false, want)
	step(nil, true, "10-other.network")
}
