package firewall

import (
	"net/netip"
	"testing"

	"github.com/kiln/kiln/manifests"
)

func TestExposedMetricsPassADeny(t *testing.T) {
	s := newSite(t)
	s.machine.listen("192.0.2.1:2381", "192.0.2.1:10249", "192.0.2.1:10257", "192.0.2.1:10259")
	s.keeper.Nodes.List(map[string]netip.Addr{"peer": underlay(2)[0]})
	apply := func(expose string, duty manifests.Duty) {
		s.desired.Set(stateFor("cluster: {metrics: {expose: "+expose+"}, node: {firewall: {default: deny}}}", duty))
		s.settle()
	}
	apply("false", manifests.ControlPlane)
	s.peer.want("!192.0.2.1:2381", "!192.0.2.1:10257")
	apply("true", manifests.ControlPlane)
	s.peer.want("192.0.2.1:2381", "192.0.2.1:10249", "192.0.2.1:10257", "192.0.2.1:10259")
	s.pod.want("192.0.2.1:2381")
	s.stranger.want("!192.0.2.1:2381", "!192.0.2.1:10249")
	apply("true", manifests.Etcd)
	s.stranger.want("192.0.2.1:2381", "!192.0.2.1:10249")
}
