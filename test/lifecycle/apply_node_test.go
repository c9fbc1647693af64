//go:build cluster

package lifecycle

import (
	"errors"
	"strings"

	"github.com/kiln/kiln/test/harness"
)

func badContainerdConfig(c edited) {
	defer c.restartsOnly([]string{"containerd"}, theWorker)()
	c.refuses(1, "containerd does not", c.command([]string{`roles.worker.containerd.config={plugins: {io.containerd.cri.v1.runtime: {max_container_log_line_size: long}}}`})...)
	c.t.Log(c.Status().Change.Stopped)
	c.wantIn(c.Status().Change.Stopped, "the change was undone")
	c.apply()
}

func powerCut(c edited) {
	const setting = "roles.worker.kubelet.config.maxPods=55"
	c.Run(c.command([]string{setting}, "--no-wait")...)
	harness.Eventually(c.t, patience, "the new configuration", func() error {
		if text := c.Exec(theWorker, "cat", "/var/lib/kubelet/config.yaml"); !strings.Contains(text, "maxPods: 55") {
			return errors.New("it is not there")
		}
		return nil
	})
	c.Run("lab", "stop", theWorker)
	// A busy machine may have let the turn end first.
	interrupted := c.Status().Change.Behind > 0
	c.Run("lab", "start", theWorker)
	c.apply(setting)
	c.awaitText(nodes+theWorker, `"pods":"55"`)
	if c.t.Log("the turn was interrupted:", interrupted); interrupted {
		c.wantIn(c.Exec(theWorker, "cat", "/var/lib/kiln/node.json"), `"maxPods": 55`)
		c.t.Log(c.Exec(theWorker, "sh", "-c", "journalctl --boot --unit kiln-boot | grep -i chang"))
	}
	c.awaitReady(theWorker)
}

func kubeletAndContainerd(c edited) {
	c.create(pods, sleeper("bystander"))
	c.awaitText(pods+"/bystander", `"phase":"Running"`)
	config := func() string { return c.Exec(theWorker, "cat", "/var/lib/kubelet/config.yaml") }
	before := config()
	defer c.restartsOnly(nil, firstPlane)()
	defer c.restartsOnly([]string{"containerd", "kubelet"}, theWorker)()
	c.apply("roles.worker.kubelet.config.maxPods=77", "roles.worker.kubelet.args.node-status-max-images=7",
		`roles.worker.containerd.config={plugins: {io.containerd.cri.v1.runtime: {max_container_log_line_size: 12345}}}`)
	c.awaitText(nodes+theWorker, `"pods":"77"`)
	c.wantFlag(theWorker, "kubelet", "--node-status-max-images=7")
	c.wantIn(c.Exec(theWorker, "crictl", "info"), "12345")
	if after := strings.Replace(config(), "maxPods: 77\n", "", 1); after != before {
		c.t.Errorf("beside the change, the join's configuration\n%s\nhas become\n%s", before, after)
	}
}

func badKubeletFlag(c edited) {
	defer c.restartsOnly([]string{"kubelet"}, theWorker)()
	c.refuses(1, "--node-status-max-images", c.command([]string{"roles.worker.kubelet.args.node-status-max-images=many"})...)
	c.wantIn(c.Status().Change.Stopped, "worker-1: kubelet does not start", "the change was undone")
	c.awaitReady(theWorker)
	c.apply()
}

func catchUp(c edited) {
	c.Run("lab", "stop", theWorker)
	c.awaitNode(theWorker, "is silent", silent)
	c.wantIn(c.apply("roles.worker.kubelet.config.maxPods=66", "roles.worker.network.searchDomains=[late.example]"), "updated when they return: worker-1")
	c.Run("lab", "start", theWorker)
	c.awaitText(nodes+theWorker, `"pods":"66"`)
	c.apply()
	c.wantIn(c.Exec(theWorker, "cat", "/run/systemd/resolve/resolv.conf"), "late.example")
}
