package podnet

import (
	"fmt"
	"testing"

	"github.com/kiln/kiln/manifests"
)

func TestFirstSharesAreTheControllerManagers(t *testing.T) {
	for network, want := range map[string]string{
		"{}": "[10.233.64.0/24]",
		"{pods: 172.20.0.0/16, nodePrefix: 26, ipv6: {pods: 'fd00:1::/56', services: 'fd00:2::/112'}}": "[172.20.0.0/26 fd00:1::/64]",
	} {
		m, err := manifests.Parse("cluster.yaml", []byte("apiVersion: kiln/v1\nname: demo\ncluster: {network: "+network+"}\n"), nil)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(FirstShares(m.Cluster.Network)); got != want {
			t.Errorf("%s: got %s, want %s", network, got, want)
		}
	}
}
