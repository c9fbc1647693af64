//go:build vm

package vm

import (
	"encoding/base64"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab/qemu"
	"github.com/kiln/kiln/bootstrap/lab/vswitch"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

// wired has its machine print its network, from a fragment, once kiln-boot has set it up.
const wired = plain + `
rendezvous: {urls: ["https://kiln.example.com:7443"], throughProxy: true}
cluster:
  proxy: {https: "http://198.18.0.1:3128", username: me, password: {env: PROXY_PASSWORD}}
nodes:
  w1:
    network:
      nameservers: [198.18.0.53]
      timeServers: [ntp.example.com]
      interfaces:
        port: {mac: "52:54:00:00:00:01"}
        bond0: {bond: {members: [port]}, addresses: [198.18.0.77/24], routes: [{to: default, via: 198.18.0.1}]}
        vlan7: {vlan: {id: 7, link: bond0}, mtu: 1400, addresses: [192.0.2.7/32], routes: [{to: 203.0.113.0/24, via: 192.0.2.1, metric: 9}]}
    userData:
      cloudInit:
        runcmd: [sh /etc/report]
        write_files:
          - path: /etc/report
            content: &report |
              { journalctl -b -f -n all -u kiln-boot & } | grep -q 'read the ticket'
              echo "<report" $(ip route; ip -d link show vlan7; ip link show master bond0; resolvectl dns; timedatectl show-timesync
                journalctl -b -u systemd-networkd | grep 08-kiln-.*ignoring) "report>" > /dev/console
      ignition:
        systemd:
          units:
            - {name: report.service, enabled: true, contents: "[Service]\nExecStart=sh /etc/report\n[Install]\nWantedBy=multi-user.target\n"}
        storage: {files: [{path: /etc/report, contents: {source: "data:;base64,REPORT"}}]}
`

func TestUserDataSetsUpTheNetwork(t *testing.T) {
	upgrades.Enter(t)
	const password = `a "b" $(c) %d@e:f`
	_, script, _ := strings.Cut(wired, "&report |")
	script, _, _ = strings.Cut(script, "ignition:")
	manifest := strings.Replace(wired, "REPORT", base64.StdEncoding.EncodeToString([]byte(script)), 1)

	for _, delivery := range []string{"fw_cfg", "config-drive"} {
		t.Run(delivery, func(t *testing.T) {
			p := harness.New(t, manifest)
			p.Env = []string{"PROXY_PASSWORD=" + password}
			disk, payload := build(t, p, "raw"), p.Path("payload")
			harness.Must(t, os.Truncate(disk, 10*gib))
			c := qemu.Config{MAC: net.HardwareAddr{0x52, 0x54, 0, 0, 0, 1}, Drives: []qemu.Drive{{Path: disk}}}
			// Importing images would take most of an emulated processor, and no pod runs here.
			c.KernelArgs = []string{"systemd.mask=containerd.service"}
			wanted := []string{
				"default via 198.18.0.1 dev bond0 proto static", "203.0.113.0/24 via 192.0.2.1 dev vlan7 proto static metric 9",
				"mtu 1400", "802.1Q id 7", "master bond0", "Global: 198.18.0.53", "SystemNTPServers=ntp.example.com",
			}
			if delivery == "fw_cfg" {
				harness.Must(t, os.WriteFile(payload, []byte(p.Run("render", "--node", "w1", "--platform", "qemu")), 0o600))
				c.FirmwareFiles = map[string]string{protocol.FirmwareKey: payload}
			} else {
				p.Run("render", "--node", "w1", "--platform", "openstack", "--seed", payload)
				c.Drives = append(c.Drives, qemu.Drive{Path: payload, ReadOnly: true})
			}
			network, tunnels := networkWithProxy(t)
			m := start(t, c)
			network.Attach(m.Cable, netip.MustParseAddr("198.18.0.10"))

			if delivery == "fw_cfg" {
				m.expect("applied the Ignition config from fw_cfg")
			}
			m.expect("read the ticket of the role worker")
			report := m.expect(`(?s)<report(.*?)report>`)
			for _, want := range wanted {
				if !strings.Contains(report, want) || strings.Contains(report, "ignoring") || strings.Contains(report, "dhcp") {
					t.Fatalf("want %q, no ignored setting and no lease in %s", want, report)
				}
			}
			select {
			case r := <-tunnels:
				login := "Basic " + base64.StdEncoding.EncodeToString([]byte("me:"+password))
				if r.Host != "kiln.example.com:7443" || !strings.HasPrefix(r.RemoteAddr, "198.18.0.77:") || r.Header.Get("Proxy-Authorization") != login {
					t.Errorf("the proxy got %s %s from %s with %v", r.Method, r.Host, r.RemoteAddr, r.Header)
				}
			case <-time.After(2 * time.Minute):
				t.Error("the machine did not dial the proxy")
			}
		})
	}
}

// networkWithProxy has a proxy at the gateway, which refuses all and reports the first request.
func networkWithProxy(t *testing.T) (*vswitch.Switch, <-chan *http.Request) {
	network, err := vswitch.New(netip.MustParsePrefix("198.18.0.1/24"), nil)
	harness.Must(t, err)
	t.Cleanup(network.Close)
	l, err := network.Listen(3128)
	harness.Must(t, err)
	first := make(chan *http.Request, 1)
	proxy := &http.Server{ReadHeaderTimeout: patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case first <- r:
		default:
		}
		w.WriteHeader(http.StatusBadGateway)
	})}
	go func() { _ = proxy.Serve(l) }()
	t.Cleanup(func() { proxy.Close() })
	return network, first
}
