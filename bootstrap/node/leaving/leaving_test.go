package leaving

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiln/kiln/test/fakekube"
)

func TestOnlyANodeWithPodsThatServeWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, c := fakekube.New(t)
		put := func(namespace, name, node, labels, ready string) {
			at := "/api/v1/namespaces/" + namespace + "/pods/" + name
			api.Put(at, `{"metadata": {"namespace": %q, "labels": {%s}}, "spec": {"nodeName": %q}, "status": {"conditions": [{"type": "Ready", "status": %q}]}}`, namespace, labels, node, ready)
			api.Put(at+"/status", "{}")
		}
		want := func(wait time.Duration, fails bool, patched ...string) {
			t.Helper()
			began, seen := time.Now(), len(api.Requests())
			err := Announce(t.Context(), c, "w1")
			var got []string
			for _, r := range api.Requests()[seen:] {
				if at, is := strings.CutPrefix(r, "PATCH /api/v1/"); is {
					got = append(got, strings.TrimSuffix(at, "/status"))
				}
			}
			if (err != nil) != fails || time.Since(began) != wait || !slices.Equal(got, patched) {
				t.Errorf("it marked %q and took %s (%v)", got, time.Since(began), err)
			}
		}
		api.Put("/api/v1/nodes/w1/status", "{}")
		put("kube-system", "proxy", "w1", `"k8s-app": "kube-proxy"`, "True")
		put("kube-system", "etcd", "w1", `"tier": "control-plane"`, "True")
		put("shop", "done", "w1", "", "False")
		put("shop", "elsewhere", "w2", "", "True")
		want(0, false, "nodes/w1")
		put("shop", "web", "w1", `"tier": "control-plane"`, "True")
		want(propagation, false, "nodes/w1", "namespaces/shop/pods/web")
		api.SetDown(true)
		want(0, true)
	})
}
