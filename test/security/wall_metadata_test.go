//go:build cluster

package security

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/test/harness"
)

const standInUserData = "the machine's user-data"

// All of these exist only in the lab's closed network.
var (
	metadataServices = []string{
		"169.254.169.254:80", "169.254.169.254:443", "168.63.129.16:80", "168.63.129.16:32526", "100.100.100.200:80", "169.254.42.42:80",
		"[fd00:ec2::254]:80", "[fd20:ce::254]:80", "[fd00:c1::a9fe:a9fe]:80", "[fd00:a9fe:a9fe::1]:80", "[fd00:42::42]:80",
	}
	// cloudServices are DNS and time.
	cloudServices = []string{
		"169.254.169.254:53", "169.254.169.254:53/udp", "169.254.169.254:123/udp", "168.63.129.16:53", "168.63.129.16:53/udp",
		"169.254.169.253:53/udp", "169.254.169.123:123/udp", "[fd00:ec2::253]:53/udp", "[fd00:ec2::123]:123/udp", "[fd20:ce::254]:53",
	}
)

func overIPv4(targets []string) []string {
	return slices.DeleteFunc(slices.Clone(targets), func(target string) bool { return target[0] == '[' })
}

func (w walled) standInForACloud() {
	addresses, listeners := []string{"fd00:198::1/64"}, []string{}
	for _, target := range slices.Concat(metadataServices, cloudServices) {
		listener := strings.TrimSuffix(target, "/udp")
		address := netip.MustParseAddrPort(listener).Addr()
		addresses, listeners = append(addresses, fmt.Sprint(address, "/", address.BitLen())), append(listeners, listener)
	}
	slices.Sort(addresses)
	slices.Sort(listeners)
	w.AddAddresses(slices.Compact(addresses)...)
	harness.StandIn(w.t, w.Network(), standInUserData, slices.Compact(listeners)...)
}

// routeIPv6 does what a cloud's router advertisements would.
func (w walled) routeIPv6(node harness.Place) {
	w.Exec(node.Node, "sh", "-ec", `ip address add fe80::$0/64 dev eth0 nodad; ip address add fd00:198::$0/64 dev eth0 nodad; ip route add default via fd00:198::1`,
		fmt.Sprint(net.ParseIP(w.address(node)).To4()[3]))
}

// wantFirstRead looks at what a pod got in its first moment.
func (w walled) wantFirstRead(pod harness.Place, want bool) {
	w.t.Helper()
	var r harness.Result
	harness.Eventually(w.t, 90*time.Second, pod.Pod+" to have asked", func() error {
		r = w.TryExec(pod.Node, "sh", "-c", `crictl exec $(crictl ps -q --label io.kubernetes.pod.name="$0") cat /dev/shm/read`, pod.Pod)
		return r.Err
	})
	if text := map[bool]string{true: standInUserData, false: "Connection refused"}[want]; !strings.Contains(r.Stdout, text) {
		w.t.Errorf("%s got %q, want %q", pod.Pod, r.Stdout, text)
	}
}

func (w walled) metadataIsClosed() {
	w.routeIPv6(onWorker)
	w.wantFirstRead(inWorkerPod, false)
	w.wantFirstRead(inPlanePod, false)
	w.WantReach(inWorkerPod, cloudServices, metadataServices)
	w.WantReach(inTrustedPod, cloudServices, metadataServices)
	w.WantReach(onWorker, metadataServices, nil)
	// To the network it is the machine itself, as the manual says.
	w.wantFirstRead(harness.Place{Node: onWorker.Node, Pod: "host"}, true)
}

func (w walled) metadataCanBeAllowed() {
	w.apply("cluster.metadataService.allow", "[cloud]")
	w.WantReach(inTrustedPod, metadataServices, nil)
	w.WantReach(inWorkerPod, cloudServices, metadataServices)
	fresh := harness.Place{Node: onWorker.Node, Pod: "fresh"}
	w.start(fresh, "cloud", "")
	w.wantFirstRead(fresh, true)

	w.apply("cluster.metadataService.allow", `["*"]`)
	w.WantReach(inWorkerPod, metadataServices, nil)
	w.apply("cluster.metadataService.allow", "[]")
	w.WantReach(inTrustedPod, cloudServices, metadataServices)
	w.apply("cluster.metadataService.allow", "[cloud]")
}
