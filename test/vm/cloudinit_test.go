//go:build vm

package vm

import (
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/lab/qemu"
	"github.com/kiln/kiln/bootstrap/lab/vswitch"
	"github.com/kiln/kiln/test/harness"
)

// forgetful leaves its ticket as a power cut soon after the first boot does: empty, without a spare copy, and noted by cloud-init as written.
const forgetful = plain + `
rendezvous: {urls: ["https://198.18.0.1:7443"]}
cluster:
  node:
    userData:
      cloudInit:
        runcmd: [sh /etc/forget]
        write_files:
          - path: /etc/forget
            content: |
              { journalctl -b -f -n all -u kiln-boot & } | grep -q 'read the ticket'
              echo "<report" $(networkctl status -n 0 'e*'; journalctl -b -u systemd-networkd | grep -i '\.network.*ignoring') "report>" > /dev/console
              : > /etc/kiln/ticket.json
              rm -rf /var/lib/kiln-spare
              systemctl reboot
`

func TestCloudInitWritesALostTicketAgain(t *testing.T) {
	boots.Enter(t)
	p := harness.New(t, forgetful)
	disk := build(t, p, "raw")
	harness.Must(t, os.Truncate(disk, 10*gib))
	p.Run("render", "--role", "worker", "--seed", "seed.img")
	network, err := vswitch.New(netip.MustParsePrefix("198.18.0.1/24"), nil)
	harness.Must(t, err)
	t.Cleanup(network.Close)
	m := start(t, qemu.Config{
		MAC:        net.HardwareAddr{0x52, 0x54, 0, 0, 0, 1},
		Drives:     []qemu.Drive{{Path: disk}, {Path: p.Path("seed.img"), ReadOnly: true}},
		KernelArgs: []string{"systemd.mask=containerd.service"},
	})
	network.Attach(m.Cable, netip.MustParseAddr("198.18.0.10"))

	report := m.expect(`(?s)<report(.*?)report>`)
	// The drop-in makes networkd take the lease's MTU.
	if !strings.Contains(report, ".network.d/50-kiln.conf") || !strings.Contains(report, "198.18.0.10") || strings.Contains(report, "ignoring") {
		t.Errorf("want the drop-in, a lease and no ignored setting in %s", report)
	}
	m.expect(booted)
	m.expect("read the ticket of the role worker")
}
