//go:build cluster

package software

import (
	"time"
)

// runs checks the version of every Node and of the API server, that a worker's pod resolves a name and can be heard, and that kiln check passes.
func (n node) runs(version string) {
	n.t.Helper()
	n.expect("(kubectl get nodes -o 'jsonpath={..kubeletVersion}' | xargs -n1; kubectl version | sed -n 's/Server Version: //p') | sort -u", "v"+version)
	n.on(worker).pod("asker", "until nslookup -type=a kubernetes.default.svc.cluster.local; do sleep 1; done")
	n.await(30*time.Second, "kubectl logs asker | grep -x 'Address: 10.233.0.1' | uniq", "Address: 10.233.0.1")
	n.t.Log(n.Run("check"))
}
