//go:build cluster

package faults

import (
	"flag"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

var boots = flag.Int("boots", 1, "how often TestBootTogether boots its cluster")

func TestBootTogether(t *testing.T) {
	for run := range *boots {
		t.Run(strconv.Itoa(run+1), func(t *testing.T) {
			need.Root(t)
			c := project(t, example(t, "stacked-ha"))
			c.Run("build")
			started := time.Now()
			c.Up()
			t.Logf("three control planes and two workers were Ready in %s", time.Since(started).Round(time.Second))
			c.settle()
			c.surviveALoss()
		})
	}
}

// TestTopology covers the other examples, and the endpoint mode that none of them has.
func TestTopology(t *testing.T) {
	for _, name := range []string{"single", "separate-etcd", "separate-etcd-lb", "virtual-ip", "outside-balancer"} {
		t.Run(name, func(t *testing.T) {
			need.Root(t)
			manifest := threePlanes + "cluster: {endpoint: {mode: external, address: api.example.com}}\n"
			if name != "outside-balancer" {
				manifest = example(t, name)
			}
			c := boot(t, manifest)
			if c.settle(); name != "single" {
				c.surviveALoss()
			}
		})
	}
}

// surviveALoss stops the control plane that most depends on.
func (c cluster) surviveALoss() {
	c.t.Helper()
	m, err := c.Lab().Manifest()
	harness.Must(c.t, err)
	endpoint, victim := m.Cluster.Endpoint, c.Status().Founder
	if endpoint.Mode == manifests.EndpointVIP {
		victim = c.holder(endpoint.Address, planes)
	}
	// A hosted rendezvous of two members does not survive it, so the kubeconfig comes first.
	api := c.API()
	c.do(supervisor.Stop, victim)
	c.apiIsReachable()
	c.markThrough(api)()
	if endpoint.Mode == manifests.EndpointVIP {
		c.holder(endpoint.Address, slices.DeleteFunc(slices.Clone(planes), func(name string) bool { return name == victim }))
	}
}

// holder returns the one control plane that has the virtual IP.
func (c cluster) holder(address string, among []string) string {
	c.t.Helper()
	holders := slices.DeleteFunc(slices.Clone(among), func(name string) bool {
		return !strings.Contains(c.Exec(name, "ip", "address"), " "+address+"/")
	})
	if len(holders) != 1 {
		c.t.Fatalf("%s is held by %v", address, holders)
	}
	return holders[0]
}

func TestGrowToThree(t *testing.T) {
	need.Root(t)
	c := boot(t, strings.Replace(threePlanes, "count: 3", "count: 1", 1))
	c.ready()
	kept := c.mark()
	c.replace("--set", "roles.control-plane.count=3")
	c.replace("--set", "roles.control-plane.count=3")
	c.settle()
	c.do(supervisor.Stop, planes[0])
	c.apiIsReachable()
	kept()
}
