package kubeadm

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

func TestUsersAuthorizationMovesIntoTheFile(t *testing.T) {
	var o protocol.DesiredState
	flags := map[string]string{"authorization-mode": "Node,Webhook,RBAC", "authorization-webhook-config-file": "/hook", "authorization-webhook-version": "v1", "v": "2"}
	o.Cluster.APIServer.Args = flags
	if got := apiServerArgs(o); !maps.Equal(got, map[string]string{"authorization-config": AuthorizationPath, "v": "2"}) {
		t.Errorf("got %v", got)
	}
	if got := string(Authorizers(o)); !strings.Contains(got, `"node"},{"type":"Webhook"`) || !strings.Contains(got, `"/hook"`) || !strings.Contains(got, `"subjectAccessReviewVersion":"v1"`) {
		t.Errorf("got %s", got)
	}
	o.Revocations = &protocol.Revocations{Partial: true}
	if got := apiServerArgs(o); !maps.Equal(got, flags) {
		t.Errorf("an older control plane would get %v", got)
	}

	o.Cluster.APIServer.Args = map[string]string{"authorization-config": "/etc/own.yaml"}
	patched := protocol.DesiredState{}
	patched.Machine.Kubeadm.Patches = map[string]manifests.Patch{"p": {Target: "kube-apiserver", Merge: manifests.Object{"x": json.RawMessage(`"--authorization-mode=RBAC"`)}}}
	if Authorizers(o) != nil || Authorizers(patched) != nil {
		t.Error("Kiln takes over what it cannot read")
	}
}

func TestAnOlderManifestLosesOnlyItsAuthorizationFlags(t *testing.T) {
	const rest = "    - --authorization-policy-file=/abac\n    - --v=2\n"
	want := "    - --authorization-config=" + AuthorizationPath + "\n" + rest
	for _, old := range []string{"    - --authorization-mode=Node,RBAC\n" + rest + "    - --authorization-webhook-version=v1\n", want} {
		if got := string(WithAuthorization([]byte(old))); got != want {
			t.Errorf("got\n%s", got)
		}
	}
}
