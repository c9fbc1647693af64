//go:build cluster && linux

package health

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/operator"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

const (
	smallQuota = "apiVersion: kiln/v1\nname: full\ncluster: {etcd: {args: {quota-backend-bytes: 16777216}}}\n"
	ballast    = "/api/v1/namespaces/default/configmaps"
)

func TestFullEtcd(t *testing.T) {
	c := tended{harness.New(t, smallQuota+"roles: {control-plane: {count: 1}, worker: {count: 0}}\n"), t}
	c.Env = []string{"KILN_BACKUP_PASSPHRASE=a long passphrase"}
	c.Up()
	c.step("it is named, and backed up", func(c tended) {
		c.mustKubectl("", "create namespace doomed")
		c.fill()
		c.says(0, "full.backup", "backup -o full.backup")
		// The remedy says so.
		if out, err := c.kubectl("", "delete namespace doomed --wait=false"); err == nil {
			c.t.Errorf("a namespace can be deleted after all: %s", out)
		}
	})
	c.step("deleting brings writes back", deletingHelps)
	c.step("a larger quota does too", largerQuotaHelps)
	c.step("the backup restores to a cluster that takes writes", func(c tended) {
		c.Run("lab", "stop", "rendezvous", onlyPlane)
		harness.Must(c.t, os.RemoveAll(c.stateFile(onlyPlane, "")))
		c.says(0, "The restored data would fill etcd", "restore full.backup --yes")
		c.Run("lab", "start", "rendezvous", onlyPlane)
		c.awaitWrites(2 * time.Minute)
		c.says(0, "running", "status --wait --timeout 60s")
		c.mustKubectl("", "get namespace doomed")
		c.says(0, "The restored data would fill etcd", "apply --dry-run")
	})
}

func TestEtcdOfThree(t *testing.T) {
	for name, roles := range map[string]string{"stacked": "control-plane: {count: 3}", "separate": "control-plane: {count: 1}, etcd: {count: 3}"} {
		t.Run(name, func(t *testing.T) {
			c := tended{harness.New(t, smallQuota+"roles: {"+roles+", worker: {count: 0}}\n"), t}
			c.Up("--lease", "30s")
			c.step("it is defragmented before it fills, without the rendezvous", defragmentsItself)
			c.step("a larger quota brings writes back", largerQuotaHelps)
			c.step("defrag", defragmentsInTurn)
			c.step("a reboot is gated", rebootsGated)
		})
	}
}

func (c tended) etcd() operator.EtcdStatus {
	return harness.Decode[operator.EtcdStatus](c.t, c.Run("etcd", "status", "--json"))
}

// load makes ConfigMaps, and reports whether etcd has refused one.
func (c tended) load(api *kube.Client, most, size int) (full bool) {
	object := json.RawMessage(fmt.Sprintf(`{"metadata": {"generateName": "ballast-", "labels": {"ballast": "yes"}}, "data": {"a": %q}}`, strings.Repeat("x", size)))
	for i := range most {
		if _, err := kube.Create(c.t.Context(), api, ballast, object); err != nil {
			if c.t.Logf("after %d: %v", i, err); !strings.Contains(err.Error(), "database space exceeded") {
				c.t.FailNow()
			}
			return true
		}
	}
	return false
}

// fill goes on if Kiln finds room after all.
func (c tended) fill() {
	for api := c.API(); ; {
		if !c.load(api, 40, 900_000) {
			c.t.Fatal("etcd does not fill")
		}
		c.within(15*time.Second, "the status names the alarm", func() bool { return strings.Contains(c.Run("status"), protocol.AlarmNoSpace) })
		if time.Sleep(8 * time.Second); len(c.etcd().Alarms) > 0 {
			break
		}
	}
	c.says(0, "Alarms: NOSPACE", "etcd status")
	if c.says(0, "quota-backend-bytes", "status"); c.Status().Health == protocol.HealthRunning {
		c.t.Error("the cluster is said to be running")
	}
}

func (c tended) awaitWrites(limit time.Duration) {
	c.within(limit, "writes are back", func() bool {
		_, err := c.kubectl("", fmt.Sprint("--request-timeout 3s create configmap written-", time.Now().UnixNano()))
		return err == nil
	})
}

func deletingHelps(c tended) {
	c.Run("lab", "stop", "rendezvous")
	defer c.Run("lab", "start", "rendezvous")
	c.mustKubectl("", "delete configmap -l ballast")
	c.awaitWrites(30 * time.Second)
}

func largerQuotaHelps(c tended) {
	c.says(0, "running", "status --wait --timeout 60s")
	c.fill()
	c.says(0, "", "apply --yes --timeout 240s --set cluster.etcd.args.quota-backend-bytes=67108864")
	c.awaitWrites(20 * time.Second)
	c.says(0, "running", "status --wait --timeout 60s")
	c.says(0, "64.0 MiB", "etcd status")
}

// defragmentsItself writes more than the quota and deletes it again: half at once, and then 1% a second.
func defragmentsItself(c tended) {
	api := c.API()
	c.Run("lab", "stop", "rendezvous")
	defer c.Run("lab", "start", "rendezvous")
	for i, count := 0, 50; i < 57; i, count = i+1, 1 {
		if c.load(api, count, 160_000) {
			c.t.Fatal("etcd has filled")
		}
		harness.Must(c.t, api.Delete(c.t.Context(), ballast+"?labelSelector=ballast"))
		time.Sleep(time.Second)
	}
}

func defragmentsInTurn(c tended) {
	before := c.etcd()
	plan := harness.Decode[protocol.DefragPlan](c.t, c.says(0, "", "etcd defrag --json --timeout 60s"))
	if len(plan.Members) != 3 || plan.Members[2].Name != before.Leader {
		c.t.Errorf("all three should be done, and %s last", before.Leader)
	}
	var last time.Time
	for _, m := range plan.Members {
		var at []time.Time
		for line := range strings.Lines(c.Run("node", "logs", m.Name, "--unit", "etcd", "--lines", "0")) {
			if strings.Contains(line, `"starting defragment"`) || strings.Contains(line, `"finished defragment"`) {
				when, err := time.Parse(time.RFC3339, strings.Fields(line)[0])
				harness.Must(c.t, err)
				at = append(at, when)
			}
		}
		if len(at) < 2 || !at[len(at)-2].After(last) {
			c.t.Fatalf("by etcd's log, %s was defragmented at %v, and the one before until %s", m.Name, at, last)
		}
		last = at[len(at)-1]
	}
}

func rebootsGated(c tended) {
	members := c.etcd().Members
	one, other := members[1].Name, members[2].Name
	boot := c.node(one).BootID
	// The rendezvous has yet to miss it, so the machine itself must.
	c.Run("lab", "stop", other)
	c.says(1, "", "node reboot "+one+" --yes --timeout 15s")
	c.within(30*time.Second, other+" is silent", func() bool { return c.node(other).Silent })
	c.says(1, "", "etcd defrag")
	c.says(0, "its machine is silent", "etcd status")
	if c.node(one).BootID != boot {
		c.t.Fatal("it has rebooted, and cost etcd its quorum")
	}
	c.Run("lab", "start", other)
	c.within(2*time.Minute, "the reboot has gone on to its end", func() bool {
		return !slices.ContainsFunc(c.Status().Nodes, func(n protocol.NodeStatus) bool { return !n.Ready || n.Reboot != "" || n.BootID == boot })
	})
}
