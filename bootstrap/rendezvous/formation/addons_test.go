package formation

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

func TestAddonsGoToOneControlPlane(t *testing.T) {
	const three = "roles: {control-plane: {count: 3}}\n"
	f := start(t, three)
	planes, worker := f.form("a", "b", "c"), f.enrolled("worker", "w")
	f.doTasks(planes[0])
	m := parse(three + "image: {addons: [./web]}\ncluster: {addons: {web: {}}}")
	f.fails(f.Apply(f.now, m), protocol.CodeInvalid, "objects of the add-on web are not at hand")
	m.Objects = map[string]manifests.AddonObjects{"web": {Namespace: "one"}, "off": {}}
	f.ok(f.Apply(f.now, m))

	revision := f.expect(planes[0], protocol.StepRun).Addons
	if revision == "" || f.expect(planes[1], protocol.StepRun).Addons != "" || f.View().Status().Addons.Applied {
		t.Fatalf("the first has %q, and the status is %+v", revision, f.View().Status().Addons)
	}
	_, err := f.Addons(f.now, worker.Key)
	f.fails(err, protocol.CodeRefused, "not a control plane")
	f.say(planes[0], protocol.Report{Phase: protocol.PhaseReady, Serving: true, Addons: revision})
	f.shows("{Names:[web] Applied:true}")

	m.Objects = map[string]manifests.AddonObjects{"web": {Namespace: "two"}}
	if changed := f.View().Differences(m); !slices.Equal(changed, []string{"cluster.addons"}) {
		t.Errorf("changed: %q", changed)
	}
	f.ok(f.Apply(f.now, m))
	f.shows("Applied:false")

	// From a machine that lacks the folder.
	m.Objects = nil
	f.ok(f.Apply(f.now, m))
	f.restart()
	f.pass(2*testLease, planes[1], planes[2])
	got := must.Get(f.Addons(f.now, planes[1].Key))
	if len(got.Objects) != 1 || got.Objects["web"].Namespace != "two" || got.Revision == revision {
		t.Errorf("got %+v", got)
	}
	if f.expect(planes[1], protocol.StepRun).Addons+f.expect(planes[2], protocol.StepRun).Addons != got.Revision {
		t.Error("not exactly one of the others has taken over")
	}
}

func TestNFSFollowsTheMachines(t *testing.T) {
	f := start(t, "image: {layers: [nfs]}\nroles: {nfs: {count: 1}}\ncluster: {nfs: {volumes: {v: {size: 1GiB}}}}")
	cp := f.form("cp")[0]
	wakes := func(a admission.Application, event func()) {
		t.Helper()
		must.Get(f.Take())
		event()
		if c := must.Get(f.Take()); !c.WakeAll && !slices.Contains(c.Wake, a.Key) {
			t.Errorf("%s sleeps on", a.Hostname)
		}
	}
	var server, worker admission.Application
	wakes(cp, func() { server = f.enrolled("nfs", "nas") })
	if got := must.Get(f.Addons(f.now, cp.Key)).NFSServer; got != server.Address {
		t.Errorf("the server is at %s", got)
	}
	clients := func(want ...netip.Addr) {
		t.Helper()
		if got := f.expect(server, protocol.StepRun).NFSClients; !slices.Equal(got, want) {
			t.Errorf("the clients are %s, want %s", got, want)
		}
	}
	wakes(server, func() { worker = f.enrolled("worker", "w") })
	clients(cp.Address, worker.Address)
	moved := netip.MustParseAddr("198.18.9.9")
	wakes(server, func() { f.say(worker, protocol.Report{Address: moved}) })
	clients(cp.Address, moved)
	wakes(server, func() { f.ok(f.Revoke(f.now, protocol.NodeRequest{Name: "w"})) })
	clients(cp.Address)
}
