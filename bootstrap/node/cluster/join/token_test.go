package join

import (
	"encoding/json"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// calls are what a server was asked to delete and to create.
type calls struct {
	deleted []string
	created []secret
}

// serve has the objects, by path.
func serve(t *testing.T, objects map[string]string) (*kube.Client, *calls) {
	t.Helper()
	seen := new(calls)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := "{}"
		switch r.Method {
		case http.MethodDelete:
			target, _ := url.QueryUnescape(r.URL.String())
			seen.deleted = append(seen.deleted, target)
		case http.MethodPost:
			var s secret
			_ = json.NewDecoder(r.Body).Decode(&s)
			seen.created = append(seen.created, s)
		case http.MethodGet:
			if answer = objects[r.URL.Path]; answer == "" {
				w.WriteHeader(http.StatusNotFound)
			}
		}
		_, _ = io.WriteString(w, answer)
	}))
	t.Cleanup(server.Close)
	c, err := kube.New(kube.Config{Server: server.URL, CA: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})})
	if err != nil {
		t.Fatal(err)
	}
	return c, seen
}

func TestATaskDeletesOnlyEarlierTasksTokens(t *testing.T) {
	c, seen := serve(t, nil)
	if _, err := Do(t.Context(), c, protocol.Task{ID: "7", Admission: protocol.Admission{Name: "w1"}, Attempt: 1}, time.Now()); err != nil {
		t.Fatal(err)
	}
	if want := secrets + "?labelSelector=kiln/node=" + nameHash("w1") + ",kiln/chore<7"; !slices.Equal(seen.deleted, []string{want}) {
		t.Errorf("deleted %q, want %q", seen.deleted, want)
	}
	if len(seen.created) != 1 || seen.created[0].Labels["kiln/chore"] != "7" || seen.created[0].Labels["kiln/node"] != nameHash("w1") {
		t.Errorf("created %+v", seen.created)
	}
}

func TestSweepSparesWhatWasAdmitted(t *testing.T) {
	c, seen := serve(t, map[string]string{
		"/api/v1/nodes": `{"items": [{"metadata": {"name": "founder"}}, {"metadata": {"name": "w1"}}, {"metadata": {"name": "loser"}}]}`,
		records + "w1":  `{"data": {"admission.v1.json": "{}"}}`,
	})
	want := []string{secrets + "?fieldSelector=type=" + tokenType + "&labelSelector=!kiln/node", nodes + "loser"}
	if err := Sweep(t.Context(), c, "founder"); err != nil || !slices.Equal(seen.deleted, want) {
		t.Errorf("deleted %q (%v), want %q", seen.deleted, err, want)
	}
}
