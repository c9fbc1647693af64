package formation

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/must"
)

const (
	refused = protocol.CodeRefused
	pends   = protocol.CodePending
	invalid = protocol.CodeInvalid

	threePlanes = "roles: {control-plane: {count: 3}}\n"
)

func named(name string) protocol.NodeRequest { return protocol.NodeRequest{Name: name} }

func TestNames(t *testing.T) {
	f := start(t, "cluster: {endpoint: {publicName: api.example.com}}\nnodes: {db: {role: worker}, web: {role: worker, ip: 192.0.2.7}}")
	for hostname, want := range map[string]string{"Node-1": "node-1", "a.example.com.": "a.example.com", "db.example.com": "db"} {
		if got := must.Get(f.Enrol(f.now, f.machine("worker", hostname))); got != want {
			t.Errorf("%q became %q, want %q", hostname, got, want)
		}
	}
	byAddress := f.machine("worker", "debian")
	byAddress.Address = netip.MustParseAddr("192.0.2.7")
	if got := must.Get(f.Enrol(f.now, byAddress)); got != "web" {
		t.Errorf("the machine at web's address became %q", got)
	}
	for _, hostname := range []string{
		"", "localhost", "localhost", "localhost.localdomain", "debian", "debian", "(none)", "under_score", "192.0.2.1", strings.Repeat("a", 64),
		"kubernetes", "kubernetes.default.svc", "api.example.com",
	} {
		a := f.machine("worker", hostname)
		name := must.Get(f.Enrol(f.now, a))
		f.restart()
		a.Hostname = "renamed"
		if again := must.Get(f.Enrol(f.now, a)); name != "worker-"+a.Key[:10] || again != name {
			t.Errorf("%q became %q and then %q", hostname, name, again)
		}
	}
	asked := f.machine("worker", "w")
	asked.Name = "kubernetes.default"
	f.fails(f.try(asked), refused, "no node may have")
}

func TestATakenNameIsRefusedUntilRevoked(t *testing.T) {
	f := start(t, "")
	planes := f.form("cp1")
	first, second := f.enrolled("worker", "w1"), f.machine("worker", "w1")
	f.fails(f.try(second), refused, "taken")
	f.shows("the name w1 is taken")

	f.ok(f.Revoke(f.now, named("w1")))
	f.restart()
	f.fails(f.try(first), refused, "revoked")
	f.fails(f.Hear(f.now, first.Key), refused, "revoked")
	f.ok(f.Hear(f.now, planes[0].Key))
	if c := f.doTasks(planes[0]); len(c) != 1 || !c[0].Revoked || c[0].Admission.Name != "w1" {
		t.Fatalf("tasks %+v", c)
	}
	f.ok(f.try(second))
	if got := f.View().Status().Applicants; len(got) != 0 {
		t.Fatalf("applicants %+v", got)
	}
}

func TestACredentialClaimsOnlyWhatIsItsOwn(t *testing.T) {
	f := start(t, "nodes: {cp1: {role: control-plane}, big: {role: worker, runs: [worker, etcd]}, w1: {role: worker}}")
	f.fails(f.try(f.machine("worker", "cp1")), refused, "declared for the role control-plane")
	f.fails(f.try(f.machine("worker", "big")), refused, "runs more than its role")
	f.fails(f.try(f.machine("control-plane", "other")), refused, "kept for a named node")
	f.fails(f.try(f.machine("etcd", "e1")), refused, "every place")
	f.fails(f.try(f.machine("gpu", "g1")), refused, `no role "gpu"`)

	own := f.machine("worker", "localhost")
	own.Claim.Node, own.Name = "w1", "big"
	f.fails(f.try(own), refused, "no other name")
	own.Claim.Node, own.Name = "dropped", ""
	f.fails(f.try(own), refused, `no node "dropped"`)
	own.Claim.Node, own.Claim.Cluster = "big", "other"
	f.fails(f.try(own), refused, "for the cluster other")
	own.Claim.Cluster = "demo"
	f.ok(f.try(own))

	promoted := f.enrolled("worker", "w2")
	promoted.Claim.Role = "control-plane"
	f.fails(f.try(promoted), refused, "fresh disk")
}

func TestAddressesThatWouldLetANodePoseAsTheAPI(t *testing.T) {
	f := start(t, "cluster: {endpoint: {mode: external, address: 192.0.2.100}}\nnodes: {w1: {role: worker, ip: 192.0.2.7}}")
	plane, worker := f.form("cp1")[0], f.enrolled("worker", "w2")
	for _, address := range []string{"127.0.0.1", "::1", "0.0.0.0", "10.233.0.1", "::ffff:10.233.0.1", "10.233.64.9", "192.0.2.100", "192.0.2.7", plane.Address.String()} {
		a := f.machine("worker", "localhost")
		a.Name, a.Address = "w3", netip.MustParseAddr(address)
		f.fails(f.try(a), refused, "the address")
		f.say(worker, protocol.Report{Address: a.Address})
		if got := f.expect(worker, protocol.StepJoin).Machine.IP; got != worker.Address {
			t.Errorf("a report moved the worker to %s", got)
		}
	}
}

func TestCountsAndVacancies(t *testing.T) {
	f := start(t, threePlanes)
	f.form("cp1", "cp2")
	// A place that was never filled stays open after the cluster forms.
	f.finish(f.enrolled("control-plane", "cp3"), protocol.StepJoin)
	spare := f.machine("control-plane", "cp4")
	must.Get(f.Approve(f.now, named("cp4")))
	f.fails(f.try(spare), refused, "every place")
	f.pass(2 * time.Hour)
	f.fails(f.try(spare), refused, "every place")

	f.ok(f.Revoke(f.now, named("cp3")))
	f.restart()
	f.fails(f.try(spare), pends, "kiln node approve cp4")
	must.Get(f.Approve(f.now, named("cp4")))
	f.restart()
	f.fails(f.try(f.machine("control-plane", "cp4")), pends, "approve")
	f.ok(f.try(spare))
	f.fails(f.try(f.machine("control-plane", "cp5")), refused, "every place")
	for range 10 {
		f.enrolled("worker", "localhost")
	}
}

func TestAControlPlaneThatGoesBeforeItsCommit(t *testing.T) {
	t.Run("before the cluster forms, frees its place and name", func(t *testing.T) {
		f := start(t, "nodes: {cp1: {role: control-plane}}")
		first, second := f.enrolled("control-plane", "cp1"), f.machine("control-plane", "cp1")
		second.Address = first.Address
		fence := f.expect(first, protocol.StepInit).Fence
		f.fails(f.try(second), refused, "taken")
		f.pass(testLease)
		f.ok(f.try(second))
		f.fails(f.Commit(f.now, first.Key, fence), protocol.CodeEnrolAgain, "does not know")
		f.finish(second, protocol.StepInit)
		f.fails(f.try(first), refused, "taken")
	})
	t.Run("is replaced with no approval though others formed the cluster", func(t *testing.T) {
		f := start(t, threePlanes)
		f.enrolled("control-plane", "cp1")
		second, third := f.enrolled("control-plane", "cp2"), f.enrolled("control-plane", "cp3")
		f.pass(testLease, second, third)
		f.finish(second, protocol.StepInit)
		f.finish(third, protocol.StepJoin)
		f.restart()
		f.enrolled("control-plane", "cp4")
	})
	t.Run("after the cluster forms, is replaced only by approval", func(t *testing.T) {
		f := start(t, threePlanes)
		planes := f.form("cp1", "cp2")
		f.enrolled("control-plane", "cp3")
		f.pass(2*testLease, planes...)
		spare := f.machine("control-plane", "cp4")
		f.fails(f.try(spare), pends, "vacant")
		must.Get(f.Approve(f.now, named("cp4")))
		f.ok(f.try(spare))
		f.expect(spare, protocol.StepJoin)
	})
}

func TestManualApprovalAndSubnets(t *testing.T) {
	f := start(t, "rendezvous: {admission: {approval: manual, subnets: [198.18.0.0/24]}}")
	outside := f.machine("worker", "far")
	outside.Source = netip.MustParseAddr("203.0.113.9")
	must.Get(f.Approve(f.now, named("far")))
	f.fails(f.try(outside), refused, "outside rendezvous.admission.subnets")

	one, two := f.machine("worker", "w1"), f.machine("worker", "w1")
	f.fails(f.try(one), pends, "manual")
	f.fails(f.try(two), pends, "manual")
	_, err := f.Approve(f.now, named("w1"))
	f.fails(err, invalid, "--key")
	must.Get(f.Approve(f.now, protocol.NodeRequest{Name: "w1", Key: two.Key[:8]}))
	f.fails(f.try(one), pends, "manual")
	f.ok(f.try(two))
	f.ok(f.Revoke(f.now, protocol.NodeRequest{Name: "w1", Key: one.Key[:8]}))
	f.fails(f.try(one), refused, "revoked")
	f.ok(f.try(two))

	must.Get(f.Approve(f.now, named("w2")))
	f.enrolled("worker", "w2")
	f.ok(f.Revoke(f.now, named("w2")))
	f.fails(f.try(f.machine("worker", "w2")), pends, "manual")
	f.pass(10*time.Minute + time.Second)
	if got := f.View().Status().Applicants; len(got) != 0 {
		t.Fatalf("machines that stopped asking are still listed: %+v", got)
	}
}

func TestCredentialsExpireOverlapAndRotate(t *testing.T) {
	f := start(t, "")
	of := func(role string, generation uint64) error {
		a := f.machine(role, "localhost")
		a.Claim.Generation = generation
		return f.try(a)
	}
	early := f.enrolled("worker", "early")
	f.fails(of("worker", 2), refused, "not started")
	f.ok(f.Credentials().Expire(f.now, protocol.Expiry{Role: "nfs", At: f.now}))
	f.fails(of("nfs", 1), refused, "kiln credential rotate")

	must.Get(f.Credentials().Rotate(f.now, time.Minute))
	f.restart()
	f.fails(of("nfs", 1), refused, "ended")
	f.ok(of("nfs", 2))
	f.ok(of("worker", 1))
	// A later rotation with a longer overlap puts no end off.
	must.Get(f.Credentials().Rotate(f.now, time.Hour))
	f.pass(time.Minute)
	f.fails(of("worker", 1), refused, "ended")
	f.ok(of("worker", 2))
	f.ok(f.try(early))

	must.Get(f.Credentials().Rotate(f.now, 0))
	f.fails(of("worker", 3), refused, "ended")
	if got := f.Credentials().List(); got.Generation != 4 || len(got.Expiries) != 1 {
		t.Fatalf("credentials %+v", got)
	}
	f.fails(f.Credentials().Expire(f.now, protocol.Expiry{Role: "wroker"}), invalid, "no role")
}

func TestApply(t *testing.T) {
	f := start(t, "roles: {gpu: {runs: [worker]}}")
	f.form("cp1")
	f.enrolled("gpu", "g1")
	second := f.machine("control-plane", "cp2")
	f.fails(f.try(second), refused, "every place")
	for body, want := range map[string]string{
		"": "takes away its role",
		"roles: {gpu: {runs: [control-plane], count: 1}}":                              "no place left",
		"roles: {gpu: {runs: [worker, nfs]}}\nimage: {layers: [nfs]}":                  "changes what it runs",
		"roles: {gpu: {runs: [worker]}}\nnodes: {g1: {role: gpu, ip: 192.0.2.9}}":      "takes away its address",
		"roles: {gpu: {runs: [worker]}, etcd: {count: 3}}":                             "members are fixed",
		"roles: {gpu: {runs: [worker]}}\ncluster: {network: {services: 10.96.0.0/12}}": "cluster.network.services cannot",
		"roles: {gpu: {runs: [worker]}}\nimage: {kubernetes: 1.36.3}":                  "kiln upgrade",
	} {
		f.fails(f.Apply(f.now, parse(body)), invalid, want)
	}
	f.ok(f.Apply(f.now, parse("roles: {gpu: {runs: [worker]}, control-plane: {count: 3}}")))
	f.restart()
	f.ok(f.try(second))
}

func TestNoMachineHasAnAddressOfTheLoadBalancer(t *testing.T) {
	const body = "image: {addons: [load-balancer]}\ncluster: {addons: {load-balancer: {addresses: [%s]}}}"
	f := start(t, fmt.Sprintf(body, "192.0.2.200-192.0.2.220"))
	plane := f.form("cp1")[0]
	a := f.machine("worker", "w1")
	a.Address = netip.MustParseAddr("192.0.2.220")
	f.fails(f.try(a), refused, "gives to Services")
	f.fails(f.Apply(f.now, parse(fmt.Sprintf(body, plane.Address))), invalid, "gives its address to Services")
	f.ok(f.Apply(f.now, parse(fmt.Sprintf(body, "192.0.2.200"))))
	f.ok(f.try(a))
}
