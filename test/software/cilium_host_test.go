//go:build cluster

package software

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/lab/container"
	"github.com/kiln/kiln/test/harness"
)

func cgroup2Root() string {
	if container.CgroupV1() {
		return "/sys/fs/cgroup/unified"
	}
	return "/sys/fs/cgroup"
}

// connectHooks counts the BPF programs of a cgroup that run as its processes connect. Cilium's balancer for sockets is one.
func connectHooks(t *testing.T, cgroup string) int {
	dir, err := os.Open(cgroup)
	harness.Must(t, err)
	defer dir.Close()
	attached, err := link.QueryPrograms(link.QueryOptions{Target: int(dir.Fd()), Attach: ebpf.AttachCGroupInet4Connect})
	harness.Must(t, err)
	return len(attached.Programs)
}

// hostSettings are what Cilium changes on a machine beyond its network namespace.
func hostSettings(t *testing.T) map[string]string {
	settings := map[string]string{"programs on connect": fmt.Sprint(connectHooks(t, cgroup2Root()))}
	for _, key := range []string{"kernel/unprivileged_bpf_disabled", "kernel/timer_migration", "net/core/bpf_jit_enable", "net/core/fb_tunnels_only_for_init_net"} {
		value, _ := os.ReadFile("/proc/sys/" + key) // Not every kernel has each.
		settings[key] = string(value)
	}
	settings["pinned"] = fmt.Sprint(filepath.Glob("/sys/fs/bpf/*"))
	return settings
}

// ownCgroup returns the one that the node mounts as its root, to which Cilium attaches programs. It ends the test unless that holds the node alone.
func (n node) ownCgroup() (found string) {
	inode := n.sh("unshare -m sh -c 'mount -t cgroup2 none /tmp && stat -c %i /tmp'")
	_ = filepath.WalkDir(cgroup2Root(), func(path string, _ fs.DirEntry, _ error) error {
		var s unix.Stat_t
		if filepath.Base(path) == "node-"+n.name && unix.Stat(path, &s) == nil && fmt.Sprint(s.Ino) == inode {
			found = path
		}
		return nil
	})
	if found == "" {
		n.t.Fatalf("%s has no cgroup of its own in %s (%s), so Cilium would act on this machine's sockets", n.name, cgroup2Root(), inode)
	}
	return found
}
