//go:build cluster

package scale

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/agent/nodes"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
	"github.com/kiln/kiln/bootstrap/node/podnet"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/harness"
)

const (
	nodesPath = "/api/v1/nodes"
	// samples of each change are taken, and their median, which leaves out the repair that comes once a minute.
	samples = 15
)

func name(i int) string { return fmt.Sprintf("node-%04d", i) }

func address(i int) string {
	return fmt.Sprintf(`[{"type": "InternalIP", "address": "198.18.%d.%d"}]`, i>>8, i&255)
}

// create makes a Node as a kubelet reports it. The worker's own is the first.
func (c cluster) create(i int) error {
	var images []string
	for j := range 20 {
		images = append(images, fmt.Sprintf(`{"names": ["registry.example/app-%d@sha256:%064[1]d", "registry.example/app-%[1]d:1.0"], "sizeBytes": 50000000}`, j))
	}
	_, err := kube.Create(c.t.Context(), c.admin, nodesPath, json.RawMessage(fmt.Sprintf(
		`{"metadata": {"name": %q, "labels": {"kubernetes.io/hostname": %[1]q, "kubernetes.io/os": "linux"}}, "spec": {"podCIDRs": ["10.%d.%d.0/24"]},
		"status": {"addresses": %s, "conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"bootID": "this"}, "images": [%s]}}`,
		name(i), i>>8, i&255, address(i), strings.Join(images, ","))))
	return err
}

func (c cluster) grow(from, to int) {
	const atOnce = 8
	errs := make([]error, atOnce)
	var wg sync.WaitGroup
	for lane := range atOnce {
		wg.Go(func() {
			for i := from + lane; i < to && errs[lane] == nil; i += atOnce {
				errs[lane] = c.create(i)
			}
		})
	}
	wg.Wait()
	harness.Must(c.t, errors.Join(errs...))
}

func (c cluster) report(i int, status string) error {
	return kube.Patch(c.t.Context(), c.admin, nodesPath+"/"+name(i)+"/status", json.RawMessage(`{"status": `+status+"}"))
}

// network is the real one, and says when it has dealt with a Node.
type network struct {
	*podnet.Network
	handled chan struct{}
}

func (n network) SetPeer(name string, m podnet.Member) bool {
	defer func() { n.handled <- struct{}{} }()
	return n.Network.SetPeer(name, m)
}

// cost is that of one change. Allocations are the whole process', the test's own request included.
type cost struct{ allocations, netlinkRequests, bytesReceived int64 }

// measure runs a worker in a cluster of that size, and returns the cost of each kind of change to another Node.
func (c cluster) measure(size int, builtin bool) map[string]cost {
	t := c.t
	ctx, stop := context.WithCancel(t.Context())
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()

	var o protocol.DesiredState
	o.Machine.Name, o.Cluster.Network = name(0), manifests.Network{Plugin: manifests.PluginNone, Pods: netip.MustParsePrefix("10.0.0.0/9")}
	if builtin {
		o.Cluster.Network.Plugin = manifests.PluginBuiltin
	}
	var status control.Status
	var own control.Value[netip.Addr]
	var received atomic.Int64
	status.Report.Set(protocol.Report{Phase: protocol.PhaseStarting, BootID: "this"})
	own.Set(ownAddress)
	var desired control.Value[protocol.DesiredState]
	desired.Set(o)
	pods := network{&podnet.Network{Config: filepath.Join(t.TempDir(), "10-kiln.conflist")}, make(chan struct{}, 8*samples)}
	worker, reader := nodes.ForWorker(&status, &desired, &own, pods, nil), c.client(join.Reader(name(0), time.Hour), &received)
	worker.Controllers.Run(ctx)
	watching.Go(func() { worker.Watch(ctx, reader) })
	harness.Eventually(t, 3*time.Minute, "the worker", func() error {
		if r := status.Report.Get(); r.Phase != protocol.PhaseReady {
			return fmt.Errorf("it is %s: %s; %s", r.Phase, r.Detail, r.Error)
		}
		return nil
	})

	now := func() cost {
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		// The library numbers all of a process' requests. This one is never sent.
		return cost{int64(memory.Mallocs), int64(nl.NewNetlinkRequest(0, 0).Seq), received.Load()}
	}
	costs := map[string]cost{}
	for _, change := range []struct {
		kind   string
		do     func(i int) error
		routes int
	}{
		{"join", c.create, size - 1 + samples},
		{"heartbeat", func(i int) error {
			return c.report(i, `{"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}]}`)
		}, size - 1 + samples},
		{"new address", func(i int) error { return c.report(i, `{"addresses": `+address(i+1<<15)+"}") }, size - 1 + samples},
		{"removal", func(i int) error { return c.admin.Delete(ctx, nodesPath+"/"+name(i)) }, size - 1},
	} {
		var allocations, requests, bytes []int64
		for i := size; i < size+samples; i++ {
			before := now()
			harness.Must(t, change.do(i))
			if builtin {
				select {
				case <-pods.handled:
				case <-time.After(time.Minute):
					t.Fatalf("the worker has not seen the %s of %s", change.kind, name(i))
				}
			}
			// Work that the change has started elsewhere counts too.
			time.Sleep(50 * time.Millisecond)
			after := now()
			allocations = append(allocations, after.allocations-before.allocations)
			requests = append(requests, after.netlinkRequests-before.netlinkRequests-1)
			bytes = append(bytes, after.bytesReceived-before.bytesReceived)
		}
		costs[change.kind] = cost{median(allocations), median(requests), median(bytes)}
		t.Logf("%4d Nodes, plugin %-7s %-11s %+v", size, o.Cluster.Network.Plugin, change.kind, costs[change.kind])
		if builtin {
			wantRoutes(t, change.routes)
		}
	}
	if failures := status.Report.Get().Error; failures != "" {
		t.Error(failures)
	}
	return costs
}

func median(all []int64) int64 { return slices.Sorted(slices.Values(all))[len(all)/2] }

func wantRoutes(t *testing.T, want int) {
	t.Helper()
	link, err := netlink.LinkByName("kiln.vxlan")
	harness.Must(t, err)
	routes, errRoutes := netlink.RouteList(link, netlink.FAMILY_V4)
	tunnels, errTunnels := netlink.NeighList(link.Attrs().Index, unix.AF_BRIDGE)
	if err := errors.Join(errRoutes, errTunnels); err != nil || len(routes) != want || len(tunnels) != want {
		t.Errorf("the kernel has %d routes and %d tunnels, want %d (%v)", len(routes), len(tunnels), want, err)
	}
}

func TestOneNodesChangeCostsTheSameAmong5000(t *testing.T) {
	programs, inside := inOwnNetwork(t)
	if !inside {
		return
	}
	c := startCluster(t, programs)
	c.grow(0, 50)
	small := c.measure(50, true)
	c.grow(50, 5000)
	large, unwatched := c.measure(5000, true), c.measure(5000, false)

	for kind, few := range small {
		if many := large[kind]; many.netlinkRequests != few.netlinkRequests || many.allocations > few.allocations*11/10 || many.bytesReceived > few.bytesReceived*11/10 {
			t.Errorf("a %s costs %+v among 50 Nodes, and %+v among 5,000", kind, few, many)
		}
		if (few.netlinkRequests == 0) != (kind == "heartbeat") {
			t.Errorf("a %s takes %d netlink requests", kind, few.netlinkRequests)
		}
		if none := unwatched[kind]; none.bytesReceived != 0 || none.netlinkRequests != 0 {
			t.Errorf("without the built-in pod network, a %s costs %+v", kind, none)
		}
	}
	// The worker that watches nothing shows the test's own share.
	if own := large["heartbeat"].allocations - unwatched["heartbeat"].allocations; own > 60 {
		t.Errorf("a heartbeat takes the worker %d allocations", own)
	}
}
