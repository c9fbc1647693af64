//go:build vm

package vm

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab/qemu"
	"github.com/kiln/kiln/bootstrap/lab/vswitch"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

// etcdctl reaches the member of a yard's machine.
const etcdctl = "etcdctl --endpoints https://198.18.0.10:2379 --command-timeout 60s --cacert /var/lib/kiln/etcd/ca.crt --cert /var/lib/kiln/etcd/member.crt --key /var/lib/kiln/etcd/member.key "

// yard is a rendezvous, and a network for one VM named vm1. As the only member of a separate etcd, that needs no control plane.
type yard struct {
	*harness.Rendezvous
	t       *testing.T
	network *vswitch.Switch
	// away has the rendezvous hang up on the VM.
	away atomic.Bool
}

func newYard(t *testing.T, manifest string) *yard {
	s := &yard{Rendezvous: harness.Serve(t, manifest, 1), t: t}
	var err error
	s.network, err = vswitch.New(netip.MustParsePrefix("198.18.0.1/24"), nil)
	harness.Must(t, err)
	t.Cleanup(s.network.Close)
	l, err := s.network.Listen(protocol.RendezvousPort)
	harness.Must(t, err)
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go s.forward(conn)
		}
	}()
	userData := s.Run("render", "--node", "vm1", "--platform", "qemu", "--set", "rendezvous.urls=['https://198.18.0.1:7443']")
	harness.Must(t, os.WriteFile(s.Path("vm1.ign"), []byte(userData), 0o600))
	return s
}

func (s *yard) forward(vm net.Conn) {
	defer vm.Close()
	rendezvous, err := net.Dial("tcp", strings.TrimPrefix(s.Manifest.Rendezvous.URLs[0], "https://"))
	if err != nil {
		return
	}
	defer rendezvous.Close()
	if !s.away.Load() {
		go io.Copy(rendezvous, vm) //nolint:errcheck // Either end may hang up.
		_, _ = io.Copy(vm, rendezvous)
	}
}

// boot starts the VM with its user-data, and with a shell beside all else.
func (s *yard) boot(c qemu.Config) *machine {
	c.MAC, c.FirmwareFiles = net.HardwareAddr{0x52, 0x54, 0, 0, 0, 1}, map[string]string{protocol.FirmwareKey: s.Path("vm1.ign")}
	c.KernelArgs = append(c.KernelArgs, "systemd.debug_shell=ttyS0")
	m := start(s.t, c)
	s.network.Attach(m.Cable, netip.MustParseAddr("198.18.0.10"))
	return m
}

// awaitStatus waits until kiln status has all the words.
func (s *yard) awaitStatus(words ...string) {
	s.t.Helper()
	harness.Eventually(s.t, timeLeft(s.t), fmt.Sprintf("the status to say %q", words), func() error {
		status := strings.Join(strings.Fields(s.Try("status").Stdout), " ")
		for _, word := range words {
			if !strings.Contains(status, word) {
				time.Sleep(2 * time.Second)
				return fmt.Errorf("it says %s", status)
			}
		}
		s.t.Log(status)
		return nil
	})
}

// shell waits for the shell of a machine that also does other things, which may have scrolled its prompt away.
func (m *machine) shell() *machine {
	m.t.Helper()
	harness.Eventually(m.t, timeLeft(m.t), "the shell", func() error {
		if !strings.Contains(m.printed(), ":/# ") {
			return io.ErrNoProgress
		}
		return nil
	})
	m.enter("")
	return m
}

// until repeats a command until it succeeds, and wants some of what it then prints.
func (m *machine) until(command, want string) {
	m.t.Helper()
	m.shell().wantOutput(fmt.Sprintf("for i in $(seq 100); do %s 2>/dev/null && break; sleep 2; done", command), want)
}
