//go:build cluster

package faults

import (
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

func TestBootTogether(t *testing.T) {
	for run := range 10 {
		t.Run(strconv.Itoa(run+1), func(t *testing.T) {
			need.Root(t)
			c := project(t, example(t, "stacked-ha"))
			c.Run("build")
			started := time.Now()
			c.Up()
			took := time.Since(started).Round(time.Second)
			if t.Logf("three control planes and two workers were Ready in %s", took); took > 180*time.Second {
				t.Error("that is over 180 s")
			}
			c.settle()
		})
	}
}

// TestTopology covers the five examples and the endpoint mode that none of them has.
func TestTopology(t *testing.T) {
	for _, name := range []string{"single", "stacked-ha", "separate-etcd", "separate-etcd-lb", "virtual-ip", "outside-balancer"} {
		t.Run(name, func(t *testing.T) {
			need.Root(t)
			manifest := threePlanes + "cluster: {endpoint: {mode: external, address: api.example.com}}\n"
			if name != "outside-balancer" {
				manifest = example(t, name)
			}
			c := boot(t, manifest)
			c.settle()
			m, err := c.Lab().Manifest()
			harness.Must(t, err)
			if m.Count(manifests.ControlPlane) == 1 {
				return
			}
			victim := c.Status().Founder
			if m.Cluster.Endpoint.Mode == manifests.EndpointVIP {
				victim = c.holder(m.Cluster.Endpoint.Address, planes)
			}
			c.do(supervisor.Stop, victim)
			c.apiIsReachable()
			c.mark()()
			if m.Cluster.Endpoint.Mode == manifests.EndpointVIP {
				c.holder(m.Cluster.Endpoint.Address, slices.DeleteFunc(slices.Clone(planes), func(name string) bool { return name == victim }))
			}
		})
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
