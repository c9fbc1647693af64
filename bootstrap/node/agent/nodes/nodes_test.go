package nodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/podnet"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/fakekube"
)

// network notes what it is told.
type network struct {
	mu    sync.Mutex
	calls []string
	// broken is what Apply fails with.
	broken error
}

func (n *network) note(words ...any) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.calls = append(n.calls, strings.TrimSpace(fmt.Sprintln(words...)))
	return nil
}

func (n *network) SetPeers(all map[string]podnet.Member) { _ = n.note("peers", len(all)) }
func (n *network) Withdraw() error                       { return n.note("withdraw") }

func (n *network) SetPeer(name string, m podnet.Member) bool {
	return n.note(name, m.Subnet) == nil && name != "clash"
}

func (n *network) Claim(node string) (string, error)               { return "key of " + node, nil }
func (n *network) Filter(context.Context, manifests.Network) error { return n.note("filter") }

func (n *network) Apply(_ context.Context, settings manifests.Network, self podnet.Member) error {
	return cmp.Or(n.note("apply", self.Subnet, settings.Encryption), n.broken)
}

func (n *network) want(t *testing.T, calls ...string) {
	t.Helper()
	synctest.Wait()
	if got := slices.Compact(n.calls); !slices.Equal(got, calls) {
		t.Errorf("the calls are %q, want %q", got, calls)
	}
	n.calls = nil
}

const (
	hasShare = `{"spec": {"podCIDRs": ["10.9.%d.0/24"]}, "status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.%[1]d"}]}}`
	reports  = `{"status": {"nodeInfo": {"bootID": %q}, "conditions": [{"type": "Ready", "status": %q, "message": "no runtime"}]}}`
)

func startWorker(t *testing.T, c *kube.Client, o protocol.DesiredState, n Network) *control.Status {
	return startFollowing(t, c, &control.Value[protocol.DesiredState]{}, o, n)
}

func startFollowing(t *testing.T, c *kube.Client, desired *control.Value[protocol.DesiredState], o protocol.DesiredState, n Network) *control.Status {
	var status control.Status
	var address control.Value[netip.Addr]
	address.Set(netip.MustParseAddr("192.0.2.1"))
	status.Report.Set(protocol.Report{Phase: protocol.PhaseStarting, BootID: "this"})
	o.Machine.Name = "w1"
	desired.Set(o)
	w := ForWorker(&status, desired, &address, n, func() (*kube.Client, error) { return c, nil })
	w.Hold(t.Context())
	w.Controllers.Run(t.Context())
	go w.Watch(t.Context(), c)
	return &status
}

func wantPhase(t *testing.T, s *control.Status, want string) {
	t.Helper()
	synctest.Wait()
	if r := s.Report.Get(); strings.TrimSpace(fmt.Sprint(r.Phase, " ", r.Detail)) != want {
		t.Errorf("it is %s: %s, want %s", r.Phase, r.Detail, want)
	}
}

func TestWithoutTheBuiltinNetworkAWorkerWatchesOnlyItsOwnNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, c := fakekube.New(t)
		api.Put(path+"/w2", reports, "this", "True")
		status := startWorker(t, c, protocol.DesiredState{}, nil)
		for _, step := range [][3]string{
			{"last", "True", "starting waiting for the kubelet to report"},
			{"this", "False", "starting no runtime"},
			{"this", "True", "ready"},
		} {
			api.Put(path+"/w1", reports, step[0], step[1])
			wantPhase(t, status, step[2])
		}
		api.SetDown(true)
		time.Sleep(9 * time.Second)
		wantPhase(t, status, "ready")
		time.Sleep(10 * time.Second)
		wantPhase(t, status, "not-ready it cannot reach an API server")
		api.SetDown(false)
		time.Sleep(10 * time.Second)
		wantPhase(t, status, "ready")
		api.Delete(path + "/w1")
		wantPhase(t, status, "not-ready its Node was deleted")
		for _, request := range api.Requests() {
			if !strings.Contains(request, "fieldSelector=metadata.name%3Dw1") {
				t.Errorf("it asks for %s", request)
			}
		}
	})
}

func TestAPeersChangeTouchesOnlyThatPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, c := fakekube.New(t)
		api.Put(path+"/w1", reports, "this", "True")
		api.Put(path+"/w2", hasShare, 2)
		api.SetDown(true)
		var o protocol.DesiredState
		o.Cluster.Network.Plugin = manifests.PluginBuiltin
		n := &network{}
		status := startWorker(t, c, o, n)
		n.want(t)
		api.SetDown(false)
		time.Sleep(time.Second)
		n.want(t, "peers 1", "withdraw")
		wantPhase(t, status, "starting waiting for a share of the pod range")
		api.Put(path+"/w1", hasShare, 1)
		n.want(t, "apply 10.9.1.0/24")
		wantPhase(t, status, "ready")

		api.Put(path+"/w3", hasShare, 3)
		api.Delete(path + "/w2")
		api.Put(path+"/w1", reports, "this", "False")
		n.want(t, "w3 10.9.3.0/24", "w2 invalid Prefix")
		api.Put(path+"/clash", hasShare, 3)
		n.want(t, "clash 10.9.3.0/24", "apply 10.9.1.0/24")
		time.Sleep(control.Resync)
		n.want(t, "apply 10.9.1.0/24")
		api.Delete(path + "/w1")
		n.want(t, "withdraw")
	})
}

func TestEncryptionFollowsTheManifestAndFailsAloud(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, c := fakekube.New(t)
		api.Put(path+"/w1", reports, "this", "True")
		api.Put(path+"/w1", hasShare, 1)
		var o protocol.DesiredState
		o.Cluster.Network = manifests.Network{Plugin: manifests.PluginBuiltin, Encryption: "wireguard"}
		var desired control.Value[protocol.DesiredState]
		n := &network{}
		status := startFollowing(t, c, &desired, o, n)
		n.want(t, "filter", "peers 0", "apply 10.9.1.0/24 wireguard")
		wantPhase(t, status, "ready")
		time.Sleep(3 * control.Resync)
		patches := slices.DeleteFunc(api.Requests(), func(r string) bool { return !strings.HasPrefix(r, "PATCH") })
		if node := api.JSON(path + "/w1"); len(patches) != 1 || !strings.Contains(node, `"`+podnet.KeyAnnotation+`":"key of w1"`) {
			t.Errorf("after %q the Node is %s", patches, node)
		}
		n.want(t, "apply 10.9.1.0/24 wireguard")

		desired.Update(func(o *protocol.DesiredState) { o.Restored++ })
		n.want(t)
		desired.Update(func(o *protocol.DesiredState) { o.Cluster.Network.Encryption = "none" })
		n.want(t, "apply 10.9.1.0/24 none")
		n.broken = errors.New("no WireGuard")
		desired.Update(func(o *protocol.DesiredState) { o.Cluster.Network.Encryption = "wireguard" })
		wantPhase(t, status, "not-ready it cannot encrypt, so its pods are cut off from other nodes")
	})
}

func TestOverseerLabelsNewNodesAndSpreadsDNSOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const labelled = `{"metadata": {"annotations": {"kiln/role": "worker"}}}`
		api, c := fakekube.New(t)
		api.Put(path+"/w1", reports, "this", "True")
		api.Put(path+"/w1", labelled)
		var n network
		go Overseer{
			Status: &control.Status{}, Admin: c,
			Label:     func(_ context.Context, _ *kube.Client, names []string) error { return n.note("label", names) },
			SpreadDNS: func(context.Context, *kube.Client) error { return n.note("spread") },
		}.Run(t.Context())
		n.want(t, "label []")
		api.Put(path+"/w2", reports, "this", "False")
		n.want(t, "label [w2]")
		api.Put(path+"/w2", reports, "this", "True")
		n.want(t, "spread")
		api.Put(path+"/w2", reports, "this", "False")
		api.Put(path+"/w2", reports, "this", "True")
		api.Put(path+"/w2", labelled)
		n.want(t, "label []")
	})
}
