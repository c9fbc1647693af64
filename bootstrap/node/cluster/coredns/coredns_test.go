package coredns

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/kiln/kiln/bootstrap/kube"
)

func TestAReplicaNeedsAnOpenNode(t *testing.T) {
	const node = `{"spec": {"taints": [%s]}, "status": {"conditions": [{"type": "Ready", "status": %q}]}}`
	plane := fmt.Sprintf(node, `{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}`, "True")
	for second, want := range map[string]bool{
		plane:                          true,
		fmt.Sprintf(node, "", "True"):  true,
		fmt.Sprintf(node, "", "False"): false,
		fmt.Sprintf(node, `{"key": "gpu", "effect": "NoSchedule"}`, "True"):       false,
		fmt.Sprintf(node, `{"key": "gpu", "effect": "PreferNoSchedule"}`, "True"): true,
	} {
		var n kube.Node
		if err := json.Unmarshal([]byte(second), &n); err != nil || RunsOn(n) != want {
			t.Errorf("with %s: %v, want %t", second, err, want)
		}
	}
}

func TestReleaseLeavesAnOperatorsCountAlone(t *testing.T) {
	for _, c := range []struct {
		held       string
		have, want int
	}{{"true", 1, 2}, {"true", 5, 5}, {"false", 1, 1}} {
		var d deployment
		d.Annotations, d.Spec.Replicas = map[string]string{heldBack: c.held}, c.have
		server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPatch {
				_ = json.NewDecoder(r.Body).Decode(&d)
			}
			_ = json.NewEncoder(w).Encode(d)
		}))
		api, err := kube.New(kube.Config{Server: server.URL, CA: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})})
		if err == nil {
			err = Release(t.Context(), api)
		}
		server.Close()
		if err != nil || d.Spec.Replicas != c.want || d.Annotations[heldBack] != "false" {
			t.Errorf("%+v: %v, %+v", c, err, d)
		}
	}
}
