package daemons

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

func TestExports(t *testing.T) {
	var o protocol.DesiredState
	o.Cluster.NFS.Volumes = map[string]manifests.NFSVolume{"own": {Options: []string{"ro", "insecure"}}, "far": {Server: "nas", Path: "/far"}}
	if text := exports(o); len(text) > 0 {
		t.Errorf("with no client, anyone could mount:\n%s", text)
	}
	o.NFSClients = []netip.Addr{netip.MustParseAddr("192.0.2.1")}
	want := nfsRoot + " \\\n  192.0.2.1(ro,sync,no_subtree_check,fsid=0,insecure)\n" +
		nfsRoot + "/own \\\n  192.0.2.1(rw,sync,root_squash,no_subtree_check,ro,insecure,fsid=852d77c7-61fc-504c-bdd5-827505514ab6)\n"
	if got := string(exports(o)); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	o.Cluster.NFS.Clients = []manifests.Subnet{{Prefix: netip.MustParsePrefix("10.0.0.0/8")}}
	if got := string(exports(o)); got != strings.ReplaceAll(want, "192.0.2.1", "10.0.0.0/8") {
		t.Errorf("with a subnet:\n%s", got)
	}
}
