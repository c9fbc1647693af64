package firewall

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/test/fakekube"
)

func TestARevokedNodeIsShutOutUntilItIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, c := fakekube.New(t)
		var n Nodes
		go n.Watch(t.Context(), c, &control.Status{})
		for _, reason := range []string{"KubeletReady", kube.RevokedReason, "KubeletReady"} {
			api.Put("/api/v1/nodes/w1", `{"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}], "conditions": [{"type": "Ready", "reason": %q}]}}`, reason)
			synctest.Wait()
			if script := n.script(true); strings.Contains(script, "192.0.2.1") == (reason == kube.RevokedReason) {
				t.Errorf("with %s the Nodes are\n%s", reason, script)
			}
		}
	})
}
