package operator

import (
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/fakekube"
	"github.com/kiln/kiln/test/must"
)

func TestPoliciesAreNamedWhileANodeIgnoresThem(t *testing.T) {
	server, api := fakekube.New(t)
	want := func(text string) {
		t.Helper()
		if got := strings.Join(must.Get(dormantPolicies(t.Context(), api)), "\n"); got != text {
			t.Errorf("got %q, want %q", got, text)
		}
	}
	const node = `{"metadata": {"annotations": {%q: %q}}, "status": {"nodeInfo": {"bootID": "this"}}}`
	server.Put("/api/v1/nodes/new", node, kube.PolicyAnnotation, "this")
	server.Put("/api/v1/nodes/rolled-back", node, kube.PolicyAnnotation, "earlier")
	want("")
	for _, name := range []string{"db", "deny"} {
		server.Put("/apis/networking.k8s.io/v1/networkpolicies/"+name, `{"metadata": {"namespace": "shop"}}`)
	}
	want("1 of 2 nodes ignore NetworkPolicy. On an image of this release, they start to block what these do not allow: shop/db, shop/deny.")
	server.Delete("/api/v1/nodes/rolled-back")
	want("")
}

func TestAnUpgradeIsPlannedWithoutTheAPI(t *testing.T) {
	for plugin, notes := range map[manifests.Plugin]int{manifests.PluginBuiltin: 1, manifests.PluginNone: 0} {
		f := newFixture(t)
		f.Manifest.Cluster.Network.Plugin = plugin
		answer(f, protocol.RouteUpgrade, inOrder[protocol.UpgradeRequest](protocol.UpgradePlan{Steps: []string{"upgrade cp1"}}))
		p := must.Get(f.PlanUpgrade(t.Context(), UpgradeOptions{}))
		if len(p.Notes) != notes || notes > 0 && !strings.Contains(p.Notes[0], "kubectl get networkpolicies") {
			t.Errorf("with plugin %s: %q", plugin, p.Notes)
		}
	}
}
