package formation

import (
	"encoding/json"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// FuzzReportsInARollout has a machine say anything at any moment of an upgrade.
// The records must still load, and a worker's word must not move the cluster's version.
func FuzzReportsInARollout(f *testing.F) {
	for seconds := range uint8(8) {
		f.Add(seconds, seconds%2 == 0, []byte(`{"phase": "ready", "booted": {"arch": "amd64", "running": "x", "kubernetes": "9.9.9", "etcd": "4"}, "parts": {"kubelet": ""}}`))
		f.Add(seconds, seconds%2 == 1, []byte(`{"id": 7, "name": "cp1", "failure": "no", "turn": {"number": 1, "shared": {"kubeadm": "x"}}}`))
	}
	f.Fuzz(func(t *testing.T, seconds uint8, plane bool, body []byte) {
		var report protocol.Report
		var step protocol.UpgradeReport
		if json.Unmarshal(body, &report) != nil || json.Unmarshal(body, &step) != nil {
			return
		}
		c := newFleet(t, "{control-plane: {count: 1}}", "worker1")
		c.ok(c.refusal(c.request(c.next)))
		c.run(int(seconds % 16))
		from, version := c.machines["worker1"], c.View().Shape().Kubernetes
		if plane {
			from = c.machines["cp1"]
		}
		c.say(from, report)
		if err := c.Upgraded(c.now, from.Key, step); err != nil {
			c.fails(err, protocol.CodeRefused, "to do")
		}
		if !plane && c.View().Shape().Kubernetes != version {
			t.Errorf("the cluster went from %s to %s", version, c.View().Shape().Kubernetes)
		}
		c.restart()
		c.run(3)
	})
}
