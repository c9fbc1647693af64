package metrics

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

func TestOnlyAllowedScrapersPass(t *testing.T) {
	var asked atomic.Int32
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		question, _ := io.ReadAll(r.Body)
		switch token := r.Header.Get("Authorization"); token {
		case "Bearer prometheus", "Bearer app":
			fmt.Fprintf(w, `{"status": {"allowed": %t}}`, token == "Bearer prometheus" && strings.Contains(string(question), `{"path":"/metrics","verb":"get"}`))
		case "Bearer unlucky":
			w.WriteHeader(http.StatusInternalServerError)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer api.Close()
	etcd := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "from etcd", r.Header.Get("Authorization"))
	}))
	defer etcd.Close()
	down := httptest.NewServer(nil)
	down.Close()
	guard := NewGuard(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw})), func() []string {
		return []string{down.Listener.Addr().String(), api.Listener.Addr().String()}
	})
	handler := Server{Guard: guard}.server(Target{Port: netip.MustParseAddrPort(etcd.Listener.Addr().String()).Port()}).Handler
	for _, c := range []struct {
		method, path, token string
		code                int
		asks                int32
	}{
		{"GET", "/metrics", "", 401, 0}, {"GET", "/metrics", "wrong", 401, 1}, {"GET", "/metrics", "app", 403, 1}, {"GET", "/metrics", "unlucky", 503, 1},
		{"GET", "/metrics", "prometheus", 200, 1}, {"GET", "/metrics", "prometheus", 200, 0}, {"GET", "/metrics", "app", 403, 1},
		{"GET", "/metrics/slis", "prometheus", 403, 1}, {"GET", "/debug/pprof/", "prometheus", 404, 0}, {"POST", "/metrics", "prometheus", 405, 0},
	} {
		r, w := httptest.NewRequestWithContext(t.Context(), c.method, c.path, nil), httptest.NewRecorder()
		r.Header.Set("Authorization", "Bearer "+c.token)
		handler.ServeHTTP(w, r)
		if asks := asked.Swap(0); w.Code != c.code || asks != c.asks || (w.Body.String() == "from etcd") != (c.code == 200) {
			t.Errorf("%+v: %d %q after %d questions", c, w.Code, w.Body, asks)
		}
	}
}

func TestTargets(t *testing.T) {
	on := manifests.Cluster{Metrics: manifests.Metrics{Expose: true}}
	moved := on
	moved.Scheduler.Args, moved.KubeProxy.Mode = map[string]string{"bind-address": "0.0.0.0"}, "none"
	for _, c := range []struct {
		cluster manifests.Cluster
		runs    manifests.Duty
		etcd    []protocol.Peer
		want    string
	}{
		{manifests.Cluster{}, manifests.ControlPlane, nil, "[]"},
		{on, manifests.ControlPlane, nil, "[{2381 false} {10249 false} {10257 true} {10259 true}]"},
		{moved, manifests.ControlPlane, []protocol.Peer{{}}, "[{10257 true}]"},
		{on, manifests.Worker, nil, "[{10249 false}]"},
		{on, manifests.Etcd, []protocol.Peer{{}}, "[{2381 false}]"},
	} {
		o := protocol.DesiredState{Cluster: c.cluster, Machine: manifests.Machine{Runs: []manifests.Duty{c.runs}}, Etcd: c.etcd}
		if got := fmt.Sprint(Targets(o)); got != c.want {
			t.Errorf("%s: %s, want %s", c.runs, got, c.want)
		}
	}
}
