//go:build e2e

package lifecycle

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/cluster/webhooks"
	"github.com/kiln/kiln/test/harness"
)

const validatingWebhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"

// withDeadWebhook has the backup hold a webhook that refuses all writes outside the namespace default.
func withDeadWebhook(c cluster) {
	c.create(validatingWebhooks, `{"metadata": {"name": "dead"}, "webhooks": [{"name": "dead.example.com", "failurePolicy": "Fail", "sideEffects": "None",
		"admissionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
		"matchConditions": [{"name": "own", "expression": "true"}],
		"namespaceSelector": {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["default"]}]},
		"rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*/*"]}]}]}`)
	backUp(c)
	harness.Must(c.t, c.API().Delete(c.t.Context(), validatingWebhooks+"/dead"))
}

// wantWebhookInForce follows a restore, which the webhook has let through.
func wantWebhookInForce(c cluster) {
	api := c.API()
	if _, err := kube.Create(c.t.Context(), api, "/api/v1/namespaces/kube-system/configmaps", json.RawMessage(`{"metadata": {"name": "unjudged"}}`)); !strings.Contains(fmt.Sprint(err), "dead.example.com") {
		c.t.Errorf("an operator's write should meet the webhook: %v", err)
	}
	c.awaitText(validatingWebhooks+"/dead", `"name":"kiln-restore-until-`)
	_, err := webhooks.Lift(c.t.Context(), api, time.Now().Add(webhooks.Life))
	harness.Must(c.t, err)
	c.awaitText(validatingWebhooks+"/dead", `"matchConditions":[{"name":"own","expression":"true"}]`)
}
