package check

import (
	"cmp"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/manifests"
)

// These test the wording of failures. That the checks pass on a real cluster, and
// fail on a broken one, is the end-to-end tests' matter.

const probeLease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kiln-write-probe"

func run(t *testing.T, answers map[string]string) Report {
	t.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer, ok := answers[r.URL.Path]
		if !ok || strings.HasPrefix(answer, "[") {
			w.WriteHeader(http.StatusInternalServerError)
		}
		fmt.Fprint(w, answer)
	}))
	defer server.Close()
	api, err := kube.New(kube.Config{Server: server.URL, CA: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})})
	if err != nil {
		t.Fatal(err)
	}
	m, err := manifests.Parse("cluster.yaml", []byte("apiVersion: kiln/v1\nname: demo\nroles: {worker: {count: 2}}\nnodes: {big: {role: worker}}"), nil)
	if err != nil {
		t.Fatal(err)
	}
	return Run(t.Context(), Cluster{API: api, Manifest: m}, 2*time.Second)
}

func TestAnUnreadyAPIEndsTheCheck(t *testing.T) {
	t.Parallel()
	report := run(t, map[string]string{"/readyz": "[+]ping ok\n[-]etcd failed: reason withheld\n[+]log ok\nreadyz check failed"})
	if want := (Result{"api", false, "etcd failed: reason withheld"}); report.OK || len(report.Checks) != 1 || report.Checks[0] != want {
		t.Errorf("%+v", report)
	}
}

func TestAnEtcdThatTakesNoWritesIsNotHealthy(t *testing.T) {
	t.Parallel()
	report := run(t, map[string]string{"/readyz": "ok", "/readyz/etcd": "ok", "/version": "{}", probeLease: "[database space exceeded]"})
	if got := report.Checks[2]; got.Name != "etcd" || got.OK || !strings.Contains(got.Detail, "database space exceeded") {
		t.Errorf("%+v", got)
	}
}

func TestFailuresNameTheirCause(t *testing.T) {
	t.Parallel()
	report := run(t, map[string]string{
		probeLease: "{}", "/readyz": "ok", "/readyz/etcd": "ok", "/version": `{"gitVersion": "v1.37.2"}`,
		nodesPath: `{"items": [
			{"metadata": {"name": "cp"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}},
			{"metadata": {"name": "w"}, "status": {"conditions": [{"type": "Ready", "status": "False", "message": "no pod network"}]}}]}`,
		systemPodsPath: `{"items": [{"metadata": {"name": "etcd-cp"}, "status": {"containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}}]}`,
	})
	want := []Result{
		{"api", true, "Kubernetes v1.37.2 is ready"},
		{"nodes", false, "2 of the manifest's 3 nodes have joined; big has not joined; w is not Ready (no pod network)"},
		{"etcd", false, "etcd-cp waits (CrashLoopBackOff); 0 of 1 members are healthy"},
		{"system-pods", false, "etcd-cp waits (CrashLoopBackOff); kube-apiserver has 0 of 1 pods; kube-controller-manager has 0 of 1 pods; kube-dns has 0 of 1 pods; kube-scheduler has 0 of 1 pods"},
		{podCheck, false, "it needs 2 Ready nodes and has 1"},
		{dnsCheck, false, "it needs 2 Ready nodes and has 1"},
		{policyCheck, false, "it needs 2 Ready nodes and has 1"},
	}
	if got := fmt.Sprint(report); got != fmt.Sprint(Report{Checks: want}) {
		t.Error(got)
	}
}

func TestAStepIsRepeatedForAsLongAsItIsGiven(t *testing.T) {
	for timeout, want := range map[time.Duration]Result{time.Hour: {"slow", true, "up"}, time.Minute: {"slow", false, "down"}} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			began := time.Now()
			got := step{"slow", func(ctx context.Context) (string, error) {
				if time.Sleep(time.Minute / 2); time.Since(began) < 50*time.Minute {
					return "", cmp.Or(ctx.Err(), errors.New("down"))
				}
				return "up", nil
			}}.until(ctx)
			if got != want {
				t.Errorf("within %s: %+v", timeout, got)
			}
		})
	}
}
