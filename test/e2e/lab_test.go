//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

const oneNode = "apiVersion: kiln/v1\nname: demo\n"

// inspectHost describes what a lab must leave as it is: the links, and settings that nodes would like to change.
func inspectHost(t *testing.T) string {
	t.Helper()
	links, err := net.Interfaces()
	harness.Must(t, err)
	var text strings.Builder
	for _, link := range links {
		fmt.Fprintln(&text, link.Name)
	}
	for _, key := range []string{
		"vm/overcommit_memory", "vm/max_map_count", "kernel/panic", "kernel/panic_on_oops", "kernel/pid_max", "kernel/core_pattern", "kernel/hostname",
		"kernel/keys/root_maxkeys", "fs/inotify/max_user_instances", "net/ipv4/ip_forward", "net/netfilter/nf_conntrack_max",
	} {
		value, _ := os.ReadFile("/proc/sys/" + key)
		fmt.Fprintf(&text, "%s %q\n", key, value)
	}
	return text.String()
}

func TestTwoLabsAndTheirEnds(t *testing.T) {
	labs.Enter(t)
	need.Root(t)
	before := inspectHost(t)
	killed, interrupted := harness.New(t, oneNode), harness.New(t, oneNode)
	killed.Up("--no-wait")

	up := interrupted.Command("lab", "up", "--driver", "container")
	var unfinished *lab.Lab
	if r := harness.DuringInPipe(t, up, "booting", func() {
		unfinished = interrupted.Lab()
		harness.Must(t, up.Process.Signal(os.Interrupt))
	}); r.Code != 1 {
		t.Fatalf("an interrupted kiln lab up ended with %s", up.ProcessState)
	}
	if left := harness.Traces(unfinished); len(left) > 0 {
		t.Errorf("an interrupted kiln lab up left:\n%s", strings.Join(left, "\n"))
	}
	interrupted.Up("--no-wait")
	for _, p := range []*harness.Project{killed, interrupted} {
		harness.Eventually(t, 2*time.Minute, "the node to enrol with its own rendezvous", func() error {
			if s := p.Status(); len(s.Nodes) != 1 || len(s.Applicants) != 0 {
				return fmt.Errorf("%+v", s)
			}
			return nil
		})
	}

	l := killed.Lab()
	for _, kind := range []string{"file", "process", "mount", "loop", "cgroup"} {
		if !slices.ContainsFunc(harness.Traces(l), func(trace string) bool { return strings.HasPrefix(trace, kind) }) {
			t.Errorf("the test sees no %s of a running lab", kind)
		}
	}
	killed.Run("lab", "pause", "control-plane-1", "rendezvous")
	pid, err := supervisor.PID(l)
	if err != nil || pid == 0 {
		t.Fatalf("the supervisor is %d: %v", pid, err)
	}
	harness.Must(t, syscall.Kill(pid, syscall.SIGKILL))
	killed.Down()

	interrupted.Exec("control-plane-1", "true")
	if r := interrupted.Try("lab", "up", "--set", "roles.worker.count=1"); r.Code != 2 || !strings.Contains(r.Stderr, "kiln lab down") {
		t.Errorf("kiln lab up with another manifest: %v", r.Err)
	}
	interrupted.Down()
	interrupted.Run("lab", "down")
	if after := inspectHost(t); after != before {
		t.Errorf("the host had\n%s\nand now has\n%s", before, after)
	}
}

func TestLabOutlivesItsSupervisorButNotItsFolder(t *testing.T) {
	labs.Enter(t)
	p := harness.New(t, oneNode)
	p.Up("--no-wait")
	l := p.Lab()
	var id string
	readID := func() error {
		r := p.TryExec("control-plane-1", "cat", "/etc/machine-id")
		if id = strings.TrimSpace(r.Stdout); len(id) != 32 {
			return fmt.Errorf("%q: %w", id, r.Err)
		}
		return nil
	}
	harness.Eventually(t, time.Minute, "a machine id", readID)
	first := id
	pid, err := supervisor.PID(l)
	if err != nil || pid == 0 {
		t.Fatalf("the supervisor is %d: %v", pid, err)
	}
	harness.Must(t, syscall.Kill(pid, syscall.SIGKILL))
	p.Up("--no-wait")
	if harness.Eventually(t, time.Minute, "a machine id", readID); id != first {
		t.Errorf("the machine was %s and is %s", first, id)
	}

	harness.Must(t, os.Rename(p.Path(".kiln"), p.Path("moved")))
	harness.Eventually(t, time.Minute, "the lab to end by itself", func() error {
		if left := harness.Traces(l); len(left) > 0 {
			return fmt.Errorf("%v", left)
		}
		return nil
	})
}
