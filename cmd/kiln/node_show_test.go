package main

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/cmd/kiln/internal/display"
)

func TestSupportHasTheLastWordsOfANodeThatDoesNotAnswer(t *testing.T) {
	const password = "correct-horse-battery"
	s := served{t, filepath.Join(t.TempDir(), "cluster.yaml")}
	manifest := "{apiVersion: kiln/v1, name: demo, cluster: {registries: {r.example.com: {username: u, password: {env: PASSWORD}}}}}"
	s.check(os.WriteFile(s.file, []byte(manifest), 0o600))
	t.Setenv("PASSWORD", password)
	s.await(s.background("serve", "--listen", "127.0.0.1:0"), "msg=serving")
	plane, err := s.machine("control-plane", "cp1", "192.0.2.11")()
	s.check(err)
	s.check(plane.Report(t.Context(), protocol.Report{Vitals: &protocol.Vitals{Kernel: "6.12.1"}, Problems: []protocol.Problem{{Message: "refused: " + password}}}))
	s.prints("Kernel +6.12.1", "node", "show", "cp1")

	path := filepath.Join(t.TempDir(), "support.tar.gz")
	s.prints("", "support", "-o", path, "--timeout", "2s")
	packed, err := os.ReadFile(path)
	s.check(err)
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	s.check(err)
	all, err := io.ReadAll(unpacked)
	s.check(err)
	if text := string(all); !strings.Contains(text, "nodes/cp1/show.json") || !strings.Contains(text, `"6.12.1"`) || strings.Contains(text, password) {
		t.Error(strings.ReplaceAll(text, "\x00", ""))
	}
}

func TestProblemsAndDetailsFitEightyColumns(t *testing.T) {
	now, screen := time.Now(), display.Terminal{Width: 80, Height: 24}
	crash := protocol.Problem{
		Message: `kubelet.service keeps crashing: E0103 run.go:72] "command failed" err="could not restore state from checkpoint: checkpoint is corrupted"` + "\x1b[2J",
		Remedy:  "kiln node logs worker-1 --unit kubelet.service shows more. Mend the cause, with kiln apply if it is a setting; systemd keeps restarting it",
	}
	n := protocol.NodeStatus{
		Name: "worker-1", Role: "worker", Address: netip.MustParseAddr("192.168.100.200"), Phase: protocol.PhaseNotReady, Since: now.Add(-time.Minute),
		Detail: "kubelet.service is down", Problems: []protocol.Problem{crash}, Slots: protocol.Slots{Running: "0123456789abcdef"}, Kubernetes: "1.37.2",
	}
	twin := n
	twin.Name = "worker-2"
	status := protocol.Status{
		Cluster: "demo", Time: now, Health: protocol.HealthReadOnly, Nodes: []protocol.NodeStatus{n, twin},
		Problems: []protocol.Problem{{Kind: protocol.ProblemCluster, Message: "the cluster takes no writes", Remedy: "delete objects"}},
	}
	n.Silent, n.Silence.Since, n.Problems = true, now.Add(-time.Hour), nil
	detail := protocol.NodeDetail{NodeStatus: n, Time: now, Last: protocol.Sighting{Time: n.Silence.Since, SkewSeconds: -2.5, Problems: []protocol.Problem{crash}, Vitals: &protocol.Vitals{
		Clock: protocol.ClockNone, Disks: []protocol.Disk{{Path: "/var\x1b[2J", Source: "/dev/sda6", Type: "ext4", Bytes: 20 << 30, Used: 91}},
		Units: []protocol.Unit{{Name: "kube-controller-manager-control-plane-1/kube-controller-manager", State: "running", Restarts: 2}},
	}}}
	printed := formatStatus(screen, status) + formatDetail(screen, detail)
	text := ansi.Strip(printed)
	for _, want := range []string{
		"read-only, 0 of 2 machines ready, 2 problems\n  the cluster takes no writes\n    delete objects\n", "worker-1, worker-2:\n  kubelet.service keeps",
		"worker-1: silent for 1h00m", "As it last reported", "kept by no time server, 2.5s behind", "20.0 GiB  91%", "control-plane-1  running  2",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("it lacks %q", want)
		}
	}
	for line := range strings.Lines(text) {
		if ansi.StringWidth(line) > screen.Width {
			t.Errorf("%q is too wide", line)
		}
	}
	if strings.Contains(printed, "\x1b[2J") {
		t.Error("a node's escape sequence reaches the terminal")
	}
	t.Log("\n" + text)
}
