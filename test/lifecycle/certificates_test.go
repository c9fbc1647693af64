//go:build cluster

package lifecycle

import (
	"fmt"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// leaves are all the certificates of the cluster's programs on any machine.
const leaves = `cd /etc/kubernetes; sha256sum pki/api*.crt pki/front-proxy-client.crt pki/etcd/[hps]*.crt *admin.conf controller-manager.conf scheduler.conf \
/var/lib/kubelet/pki/*-current.pem /var/lib/kiln/etcd/member.crt 2>/dev/null; true`

// short reports whether a node lists certificates, all valid and lasting minutes.
func short(n protocol.NodeStatus) bool {
	for _, c := range n.Certificates {
		if left := time.Until(c.Expires); left <= 0 || left > life {
			return false
		}
	}
	return len(n.Certificates) > 1
}

func renewWithoutRendezvous(c cluster, names ...string) {
	before := map[string]string{}
	for _, name := range names {
		c.awaitNode(name, "has only certificates that last minutes", short)
	}
	c.says("rendezvous-client", "status", "--certificates")
	c.Run("lab", "stop", "rendezvous")
	defer func() {
		c.Run("lab", "start", "rendezvous")
		c.awaitReady(names...)
	}()
	for _, name := range names {
		if before[name] = c.Exec(name, "sh", "-c", leaves); before[name] == "" {
			c.t.Fatalf("%s has no certificate files", name)
		}
	}
	for _, name := range names {
		c.await(fmt.Sprintf("%s has renewed its %d certificates", name, strings.Count(before[name], "\n")), func() error {
			now := c.Exec(name, "sh", "-c", leaves)
			for line := range strings.Lines(before[name]) {
				if strings.Contains(now, line) {
					return fmt.Errorf("unchanged: %s", line)
				}
			}
			return nil
		})
	}
}

// outliveTwice counts from when the control plane was first ready, and so had shortened its certificates.
func outliveTwice(c cluster, plane protocol.NodeStatus, others ...string) {
	time.Sleep(time.Until(plane.Since.Add(2 * life)))
	for _, name := range append(others, plane.Name) {
		c.awaitNode(name, "is ready, with valid certificates", func(n protocol.NodeStatus) bool { return n.Ready && short(n) })
	}
	c.runsPods("outlived")
	c.says("running", "status")
	c.t.Logf("%s after %s was ready", time.Since(plane.Since).Round(time.Second), plane.Name)
	if named(c.Status(), plane.Name).BootID != plane.BootID {
		c.t.Errorf("%s has rebooted", plane.Name)
	}
}
