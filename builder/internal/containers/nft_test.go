package containers

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/kiln/kiln/test/need"
)

func TestKubeProxyWritesNothingThatCrashesAnOlderNft(t *testing.T) {
	need.Tool(t, "mawk")
	const rule = "add rule ip kube-proxy service-a/b/tcp/c "
	for given, want := range map[string]string{
		`add set ip kube-proxy s { type ipv4_addr ; comment "Active ClusterIPs" ; }`:          `add set ip kube-proxy s { typeof ip daddr ; comment "Active ClusterIPs" ; }`,
		`add set ip kube-proxy s { type ipv4_addr . ipv4_addr . inet_proto ; }`:               `add set ip kube-proxy s { typeof ip daddr . ip daddr . meta l4proto ; }`,
		`add map ip6 kube-proxy m { type ipv6_addr . inet_proto . inet_service : verdict ; }`: `add map ip6 kube-proxy m { typeof ip6 daddr . meta l4proto . th dport : verdict ; }`,

		rule + "numgen random mod 1 vmap { 0 : goto e1 }": rule + "goto e1",
		rule + "numgen random mod 3 vmap { 0 : goto e1 , 1 : goto e2 , 2 : goto e3 }": rule + "numgen random mod 3 0 goto e1\n" +
			rule + "numgen random mod 2 0 goto e2\n" + rule + "goto e3",
		rule + "meta l4proto tcp dnat ip addr . port to numgen random mod 2 map { 0 : 10.0.0.1 . 80 , 1 : 10.0.0.2 . 81 }": rule +
			"meta l4proto tcp numgen random mod 2 0 dnat to 10.0.0.1:80\n" + rule + "meta l4proto tcp dnat to 10.0.0.2:81",
		rule + "meta l4proto udp dnat ip6 addr . port to numgen random mod 1 map { 0 : fd00::1 . 53 }": rule + "meta l4proto udp dnat to [fd00::1]:53",

		`add element ip kube-proxy m { 10.0.0.1 . tcp . 80 comment "a  type ipv4_addr b" : goto x }`: "",
		rule + "ip daddr . meta l4proto . th dport vmap @service-ips":                                "",
	} {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", strings.ReplaceAll(string(nftScript), `/usr/sbin/nft "$@"`, "cat"), "nft", "-f", "-")
		cmd.Stdin = strings.NewReader(given + "\n")
		if want == "" {
			want = given
		}
		if got, err := cmd.CombinedOutput(); err != nil || string(got) != want+"\n" {
			t.Errorf("%s\nbecame (%v)\n%s", given, err, got)
		}
	}
}
