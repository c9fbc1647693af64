package formation

import (
	"net/netip"
	"testing"

	"github.com/kiln/kiln/test/must"
)

func TestNoWorkerGetsANameOrAddressThatOthersTrust(t *testing.T) {
	f := start(t, `cluster: {apiServer: {certSANs: [k8s.example, "*.api.example", cp2.example, 192.0.2.50, "2001:db8:0::1"]}}
roles: {control-plane: {count: 3}}
nodes: {cp1: {role: control-plane, publicName: one.example, accessIP: 192.0.2.51}, w.api.example: {role: worker}}`)
	for _, name := range []string{"k8s.example", "x.api.example", "one.example", "hook.system.svc", "hook.system.svc.cluster.local"} {
		a := f.machine("worker", name)
		if got := must.Get(f.Enrol(f.now, a)); got != "worker-"+a.Key[:10] {
			t.Errorf("%s became %s", name, got)
		}
		a = f.machine("worker", "localhost")
		a.Name = name
		f.fails(f.try(a), refused, "no node may have")
	}
	for _, address := range []string{"192.0.2.50", "192.0.2.51", "2001:db8::1"} {
		a := f.machine("worker", "localhost")
		a.Address = netip.MustParseAddr(address)
		f.fails(f.try(a), refused, "the API server goes by")
	}
	for name, role := range map[string]string{"cp2.example": "control-plane", "w.api.example": "worker", "other.example": "worker"} {
		if got := must.Get(f.Enrol(f.now, f.machine(role, name))); got != name {
			t.Errorf("%s became %s", name, got)
		}
	}
}

func TestAKubeconfigWorksThroughABalancerThatCameAfterTheInit(t *testing.T) {
	f := start(t, "image: {layers: [lb]}\ncluster: {endpoint: {mode: lb}}\nroles: {lb: {count: 1}}")
	f.form("cp1")
	if name := f.View().ServerName(must.Get(f.View().APIServer())); name != "kubernetes" {
		t.Errorf("a control plane is asked for %q", name)
	}
	f.enrolled("lb", "lb1")
	if name := f.View().ServerName(must.Get(f.View().APIServer())); name != "kubernetes" {
		t.Errorf("the balancer is asked for %q", name)
	}
}
