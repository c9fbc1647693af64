package page

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// FuzzDoor wants it to open for nothing but what it gave out.
func FuzzDoor(f *testing.F) {
	now, logins := time.Unix(1e9, 0).UTC(), NewLogins([]byte("a secret"))
	session, err := logins.Session(Login{Operator: "ann", Until: now.Add(time.Hour)})
	if err != nil {
		f.Fatal(err)
	}
	for _, seed := range []string{session, session + ".", session[1:], "\n" + session, ".", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := logins.Check(now, text); (err == nil) != (text == session) {
			t.Fatalf("as a session it gives %v", err)
		}
		if login, err := logins.Enter(now, text); err == nil {
			t.Fatalf("as a code it lets in %+v", login)
		}
	})
}

// FuzzView takes any query, and any words of a node's.
func FuzzView(f *testing.F) {
	f.Add([]byte(`{"search": "W-1 full", "page": 1}`), "w-7", "disk is full")
	f.Add([]byte(`{"page": 9223372036854775807, "role": "worker"}`), "", "\xff")
	f.Add([]byte(`{"page": -1, "state": "none"}`), "007", "")
	f.Fuzz(func(t *testing.T, query []byte, name, text string) {
		var q Query
		if json.Unmarshal(query, &q) != nil {
			return
		}
		var status protocol.Status
		for i := range 2*pageSize + 1 {
			status.Nodes = append(status.Nodes, protocol.NodeStatus{Name: fmt.Sprint(name, i), Role: "worker", Error: text, Kubernetes: fmt.Sprint(text, i)})
		}
		v := NewView(status, q)
		if _, err := json.Marshal(v); err != nil || len(v.Nodes) > pageSize || len(v.Images) > maxImages || (len(v.Nodes) == 0) != (v.Matches == 0) {
			t.Fatalf("it shows %d of %d nodes (%v)", len(v.Nodes), v.Matches, err)
		}
	})
}

// FuzzFiles wants each path to give a file of a known type, or nothing.
func FuzzFiles(f *testing.F) {
	for _, seed := range []string{"", "index.html", "../files.go", "./index.html", "/", "a\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		w := httptest.NewRecorder()
		ServeFiles(w, &http.Request{Method: http.MethodGet, URL: &url.URL{Path: Path + name}})
		if h := w.Header(); h.Get("Content-Security-Policy") != policy || h.Get("Content-Type") == "" || w.Code != http.StatusOK && w.Code != http.StatusNotFound {
			t.Fatalf("it answers %d with %v", w.Code, h)
		}
	})
}
