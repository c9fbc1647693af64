package daemons

import (
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/need"
)

var peers = []protocol.Peer{
	{Name: "a.example", Address: netip.MustParseAddr("127.0.0.1")},
	{Name: "b", Address: netip.MustParseAddr("127.0.0.2")},
	{Name: "c", Address: netip.MustParseAddr("127.0.0.3")},
}

func desiredWith(controlPlanes int) protocol.DesiredState {
	return protocol.DesiredState{
		ClusterName: "demo", Machine: manifests.Machine{Name: peers[0].Name, IP: peers[0].Address},
		ControlPlanes: peers[:controlPlanes], Etcd: peers,
	}
}

func write(t *testing.T, name, text string, mode os.FileMode) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), mode); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestHAProxyAcceptsItsConfiguration(t *testing.T) {
	haproxy := need.Tool(t, "haproxy")
	ca, err := pki.NewAuthority("kubernetes", time.Now(), time.Hour)
	if err != nil {
		t.Fatal(err)
	}
	for _, n := range []int{0, 3} {
		config := string(HAProxy(desiredWith(n), write(t, "ca.crt", ca.Certificate, 0o600)).config)
		// The check looks the account up, which only the image is sure to have.
		config = strings.Replace(config, "user haproxy\n  group haproxy", "user root\n  group root", 1)
		if out, err := exec.Command(haproxy, "-c", "-dW", "-f", write(t, "haproxy.cfg", config, 0o600)).CombinedOutput(); err != nil {
			t.Errorf("%v: %s\n%s", err, out, config)
		}
		// The check passes a maxconn that a container's limit on open files cannot hold.
		if strings.Count(config, "  server ") != n || strings.Contains(config, "maxconn") {
			t.Errorf("for %d control planes:\n%s", n, config)
		}
	}
}

func TestKeepalivedAcceptsItsConfiguration(t *testing.T) {
	keepalived := need.Tool(t, "keepalived")
	// The check sends nothing, but looks the link up.
	links, _ := net.Interfaces()
	i := slices.IndexFunc(links, func(l net.Interface) bool { return len(l.HardwareAddr) == 6 && l.Flags&net.FlagMulticast != 0 })
	if i < 0 {
		t.Skip("needs an Ethernet link")
	}
	for _, n := range []int{1, 3} {
		config := string(Keepalived(desiredWith(n), netip.MustParseAddr("192.0.2.0"), links[i].Name).config)
		config = strings.Replace(config, faultFile, write(t, "fault", "0\n", 0o600), 1)
		if out, err := exec.Command(keepalived, "--config-test", "--use-file", write(t, "keepalived.conf", config, 0o600)).CombinedOutput(); err != nil {
			t.Errorf("%v: %s\n%s", err, out, config)
		}
		if strings.Count(config, "    127.0.0.") != n-1 {
			t.Errorf("the peers are not the %d others:\n%s", n-1, config)
		}
	}
}

func TestEtcdFoundsNothingOnceTheClusterExists(t *testing.T) {
	const members = `ETCD_INITIAL_CLUSTER="a.example=https://127.0.0.1:2380,b=https://127.0.0.2:2380,c=https://127.0.0.3:2380"`
	for n, want := range []bool{false, true} {
		env := string(Etcd(desiredWith(n)).config)
		if strings.Contains(env, `ETCD_INITIAL_CLUSTER_STATE="existing"`) != want || !strings.Contains(env, members) {
			t.Errorf("with %d control planes:\n%s", n, env)
		}
	}
}

func TestAFailedReloadIsTriedAgain(t *testing.T) {
	systemctl := write(t, "systemctl", "#!/bin/sh\necho \"$1\" >>\"$0.log\"\nexit $CODE\n", 0o700)
	t.Setenv("PATH", filepath.Dir(systemctl))
	path := filepath.Join(t.TempDir(), "config")
	for _, step := range []struct{ config, code string }{{"a", "0"}, {"a", "0"}, {"b", "1"}, {"b", "0"}, {"b", "0"}} {
		t.Setenv("CODE", step.code)
		if err := (Daemon{"x.service", path, []byte(step.config)}).Ensure(t.Context()); (err == nil) != (step.code == "0") {
			t.Fatalf("%+v: %v", step, err)
		}
	}
	log, _ := os.ReadFile(systemctl + ".log")
	if want := "reload-or-restart\nstart\nreload-or-restart\nreload-or-restart\nstart\n"; string(log) != want {
		t.Errorf("got %q, want %q", log, want)
	}
}
