package manifests

import (
	"fmt"
	"strings"
	"testing"
)

func TestNetworkEncryption(t *testing.T) {
	for network, want := range map[string]string{
		"encryption: wireguard":               "true",
		"encryption: none, plugin: none":      "false",
		"encryption: WireGuard":               "wireguard",
		"encryption: ipsec":                   "not a kind of encryption",
		"encryption: wireguard, plugin: none": "only with the built-in pod network",
	} {
		m, err := Parse("cluster.yaml", []byte("apiVersion: kiln/v1\nname: a\ncluster: {network: {"+network+"}}\n"), nil)
		got := fmt.Sprint(m.Cluster.Network.Encrypted())
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", network, got, want)
		}
	}
}
