//go:build cluster

package software

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/test/harness"
)

// runs checks the version of every Node and of the API server, that a worker's pod resolves a name and can be heard, and that kiln check passes.
func (n node) runs(version string) {
	n.t.Helper()
	n.expect("(kubectl get nodes -o 'jsonpath={..kubeletVersion}' | xargs -n1; kubectl version | sed -n 's/Server Version: //p') | sort -u", "v"+version)
	n.on(worker).pod("asker", "until nslookup -type=a kubernetes.default.svc.cluster.local; do sleep 1; done")
	n.await(30*time.Second, "kubectl logs asker | grep -x 'Address: 10.233.0.1' | uniq", "Address: 10.233.0.1")
	n.t.Log(n.Run("check"))
}

// offered builds an image and then runs it, as steps of their own, so that caches can be filled without a cluster.
func offered(t *testing.T, manifest string, check func(node)) {
	n := node{harness.New(t, "apiVersion: kiln/v1\nname: offered\n"+manifest), t, plane}
	n.step("build", func(n node) { n.Run("build") })
	n.step("lab", func(n node) {
		n.Up()
		check(n)
	})
}

func TestOlderKubernetes(t *testing.T) {
	for _, version := range []string{"1.34.4", "1.35.4"} {
		t.Run(version, func(t *testing.T) {
			offered(t, "image: {kubernetes: "+version+"}\nroles: {worker: {count: 1}}", func(n node) { n.runs(version) })
		})
	}
}

func TestFiveControlPlanes(t *testing.T) {
	offered(t, "roles: {control-plane: {count: 5}}", func(n node) {
		n.expect("kubectl get nodes -l node-role.kubernetes.io/control-plane --no-headers | grep -cw Ready", "5")
		members := n.Run("etcd", "status")
		n.t.Log(members)
		for i := range 5 {
			if !strings.Contains(members, fmt.Sprint("control-plane-", i+1)) {
				n.t.Errorf("etcd lacks member %d", i+1)
			}
		}
		n.Run("lab", "stop", plane, "control-plane-2")
		n.on("control-plane-5").await(2*time.Minute, "kubectl --request-timeout 5s label --overwrite namespace default written=yes >/dev/null && echo written", "written")
	})
}
