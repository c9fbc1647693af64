//go:build cluster

package lifecycle

import (
	"fmt"

	"github.com/kiln/kiln/test/harness"
)

// awaitWalls sees what the last release leaves open. What it returns follows the upgrade, once the worker runs the pod.
func awaitWalls(c cluster) func(pod string) {
	const metadata, dns = "169.254.169.254:80", "169.254.169.254:53"
	c.AddAddresses("169.254.169.254/32")
	harness.StandIn(c.t, c.Network(), "user-data", metadata, dns)
	plane, _ := c.Lab().Node(firstPlane)
	etcd, api := plane.Address.String()+":2379", plane.Address.String()+":6443"
	c.WantReach(harness.Place{Node: theWorker}, []string{etcd}, nil)

	// This is where that release's user-data has put a key that the manifest has since lost.
	leaver, responder := harness.NewSSHKey(c.t), harness.NewSSHKey(c.t)
	c.Exec(theWorker, "runuser", "-u", "kiln", "--", "sh", "-ec", `mkdir -p /home/kiln/.ssh; echo "$0" >> /home/kiln/.ssh/authorized_keys`, leaver.String())
	c.WantSSH(theWorker, "kiln", leaver, "")
	addKey := []string{"apply", "--set", fmt.Sprintf("roles.worker.sshKeys=[%q]", responder)}
	c.says("until kiln upgrade: "+firstPlane+", "+theWorker, append(addKey, "--dry-run")...)
	c.says("cluster.metadataService.allow", "upgrade", c.Path("out", "lifecycle.raw"), "--dry-run")

	return func(pod string) {
		c.WantReach(harness.Place{Node: theWorker, Pod: pod}, []string{dns, dns + "/udp", api}, []string{metadata, etcd})
		c.WantReach(harness.Place{Node: theWorker}, []string{metadata, api}, []string{etcd})
		c.WantSSH(theWorker, "kiln", leaver, "connection refused")
		c.Run(addKey...)
		c.WantSSH(theWorker, "kiln", responder, "")
		c.WantSSH(theWorker, "kiln", leaver, "unable to authenticate")
		c.Run("apply")
	}
}
