//go:build cluster && linux

package airgap

import (
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/vishvananda/netns"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

// rules count at the nodes' only router. What is for the link, a node, a pod or a Service
// does not count, nor what is for the registry, the rendezvous or the resolver, whose questions are noted.
const rules = `table inet watch {
	set tried { type ipv4_addr . inet_proto . inet_service; flags dynamic; }
	counter registry {}
	counter stray {}
	chain nodes {
		type filter hook prerouting priority 0;
		iifname != "mainland" accept
		ct direction reply accept
		ip6 daddr { ff02::/16, fe80::/10 } accept
		ip daddr { 224.0.0.0/24, 198.18.0.2-198.18.0.254, 10.233.0.0/16 } accept
		ip daddr %[1]s tcp dport %[2]s counter name registry accept
		ip daddr %[1]s tcp dport 7443 accept
		ip daddr %[1]s udp dport 53 accept
		ct state invalid ip daddr %[1]s accept
		counter name stray
		add @tried { ip daddr . meta l4proto . th dport }
	}
}`

// watch sees all that leaves the nodes of a lab.
type watch struct {
	net netns.NsHandle

	mu    sync.Mutex
	names []string
}

func newWatch(t *testing.T, f far, registryAddress string) *watch {
	w := &watch{net: f.Network()}
	_, port, err := net.SplitHostPort(registryAddress)
	harness.Must(t, err)
	w.nft(t, fmt.Sprintf(rules, siteAddress, port), "-f", "-")
	harness.ServeDNS(t, w.net, siteAddress+":53", w.resolve)
	return w
}

func (w *watch) nft(t *testing.T, input string, args ...string) string {
	t.Helper()
	cmd := exec.Command(need.Tool(t, "nft"), args...)
	cmd.Stdin = strings.NewReader(input)
	var out []byte
	if err := harness.Inside(w.net, func() (err error) { out, err = cmd.CombinedOutput(); return err }); err != nil {
		t.Fatalf("nft: %v\n%s", err, out)
	}
	return string(out)
}

func (w *watch) packets(t *testing.T, counter string) int {
	t.Helper()
	n, err := strconv.Atoi(regexp.MustCompile(`packets (\d+)`).FindStringSubmatch(w.nft(t, "", "list", "counter", "inet", "watch", counter))[1])
	harness.Must(t, err)
	return n
}

// resolve knows no name, and notes those whose address is asked for.
func (w *watch) resolve(m *dnsmessage.Message) {
	m.RCode = dnsmessage.RCodeNameError
	if q := m.Questions[0]; q.Type == dnsmessage.TypeA || q.Type == dnsmessage.TypeAAAA {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.names = append(w.names, q.Name.String())
	}
}

func (w *watch) asked() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(w.names)))
}

// check ends with a control: a node calls a decoy of the test's, and that must be seen.
func (w *watch) check(t *testing.T, f far, node string) {
	toRegistry, stray := w.packets(t, "registry"), w.packets(t, "stray")
	t.Logf("the nodes sent %d packets to the registry and %d elsewhere, and looked up %q", toRegistry, stray, w.asked())
	if toRegistry == 0 || stray > 0 {
		t.Errorf("they tried:\n%s", w.nft(t, "", "list", "set", "inet", "watch", "tried"))
	}
	for _, name := range w.asked() {
		if own := strings.HasPrefix(name, "control-plane-") || strings.HasPrefix(name, "worker-") || strings.HasPrefix(name, "ip-198-18-"); !own {
			t.Errorf("a node looked up %s", name)
		}
	}
	decoy := harness.Listen(t, w.net, siteAddress+":5999")
	f.Exec(node, "bash", "-c", "getent hosts decoy.test; : </dev/tcp/"+strings.Replace(decoy.Addr().String(), ":", "/", 1))
	if w.packets(t, "stray") == stray || !slices.Contains(w.asked(), "decoy.test.") {
		t.Error("the call to the decoy was not seen, so the watch proves nothing")
	}
}
