package kube

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

// serve answers the requests in turn. Each is written as its method and URL, and each answer as its status and body.
func serve(t *testing.T, script ...[2]string) *Client {
	t.Helper()
	var served atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i := int(served.Add(1)) - 1
		body, _ := io.ReadAll(r.Body)
		got := strings.Join(strings.Fields(fmt.Sprintln(r.Method, r.URL, r.Header.Get("Content-Type"), string(body))), " ")
		if i >= len(script) || got != script[i][0] {
			t.Errorf("request %d is %s", i, got)
			return
		}
		var code int
		_, _ = fmt.Sscan(script[i][1], &code)
		w.WriteHeader(code)
		fmt.Fprint(w, script[i][1][3:])
	}))
	t.Cleanup(server.Close)
	c, err := New(Config{Server: server.URL, CA: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func node(name, version string) string {
	return fmt.Sprintf(`{"metadata":{"name":%q,"resourceVersion":%q}}`, name, version)
}

func TestVerbsAndRefusals(t *testing.T) {
	c := serve(t,
		[2]string{`POST /n application/json {"metadata":{"name":"a"}}`, `409 {"message":"a exists"}`},
		[2]string{`PATCH /n/a?fieldManager=kiln&force=true application/apply-patch+yaml {"metadata":{"name":"a"}}`, "200"},
		[2]string{`PATCH /n/a application/merge-patch+json {"k":null}`, "200"},
		[2]string{"GET /n/b", "404 no such page"},
		[2]string{"DELETE /n/b", "404"},
	)
	ctx, a := t.Context(), Node{ObjectMeta: ObjectMeta{Name: "a"}}
	if _, err := Create(ctx, c, "/n", a); !IsConflict(err) || err.Error() != "POST /n: 409 Conflict: a exists" {
		t.Error(err)
	}
	if err := Apply(ctx, c, "/n/a", a); err != nil {
		t.Error(err)
	}
	if err := Patch(ctx, c, "/n/a", map[string]*string{"k": nil}); err != nil {
		t.Error(err)
	}
	if _, err := Get[Node](ctx, c, "/n/b"); !IsNotFound(err) || !strings.HasSuffix(err.Error(), "no such page") {
		t.Error(err)
	}
	if err := c.Delete(ctx, "/n/b"); err != nil {
		t.Error(err)
	}
}

func TestWatchResumesAndListsAgain(t *testing.T) {
	const watch = "GET /n?l=x&watch=true&allowWatchBookmarks=true&timeoutSeconds=300&resourceVersion="
	event := func(kind, object string) string { return `{"type":"` + kind + `","object":` + object + "}\n" }
	page := func(meta, item string) string { return `200 {"metadata":{` + meta + `},"items":[` + item + "]}" }
	c := serve(t,
		[2]string{"GET /n?l=x&limit=250", page(`"continue":"a b"`, node("b", "1"))},
		[2]string{"GET /n?l=x&limit=250&continue=a+b", page(`"resourceVersion":"3"`, node("a", "2"))},
		[2]string{watch + "3", "200" + event("ADDED", node("c", "4")) + event("DELETED", node("a", "5")) + event("BOOKMARK", node("", "6"))},
		[2]string{watch + "6", "200" + event("ERROR", `{"code":410}`)},
		[2]string{"GET /n?l=x&limit=250", page(`"resourceVersion":"7"`, node("d", "7"))},
		[2]string{watch + "7", `200 {"type":"ADD`},
		[2]string{"GET /n?l=x&limit=250", page(`"resourceVersion":"8"`, "")},
	)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var seen []string
	Watch(ctx, c, "/n?l=x", func(nodes []Node) {
		var names string
		for _, n := range nodes {
			names += n.Name
		}
		if seen = append(seen, names); names == "" {
			cancel()
		}
	}, func(err error) { seen = append(seen, err.Error()) })
	if want := []string{"ab", "abc", "bc", "d", "watch /n?l=x: unexpected EOF", ""}; !slices.Equal(seen, want) {
		t.Errorf("got %q, want %q", seen, want)
	}
}

func TestKubeconfigFaultsAreNamed(t *testing.T) {
	const context = "current-context: c\ncontexts: [{name: c, context: {cluster: k, user: u}}]\n"
	for text, want := range map[string]string{
		"[":     "read kubeconfig",
		context: `"c" names no server`,
		context + "clusters: [{name: k, cluster: {server: s, certificate-authority-data: '!'}}]":      "certificate-authority-data: illegal base64",
		context + "clusters: [{name: k, cluster: {server: s}}]\nusers: [{name: u, user: {token: t}}]": "no client-certificate",
	} {
		if _, err := ParseKubeconfig([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestAListOfLargeObjectsTakesSmallerPages(t *testing.T) {
	c := serve(t,
		[2]string{"GET /n?limit=250", `200 {"metadata":{"continue":"b"},"items":[` + node("a", "1") + `]}`},
		[2]string{"GET /n?limit=250&continue=b", "200" + strings.Repeat(" ", maxBody+1)},
		[2]string{"GET /n?limit=25&continue=b", `200 {"items":[` + node("b", "2") + `]}`},
	)
	if nodes, err := List[Node](t.Context(), c, "/n"); err != nil || len(nodes) != 2 || nodes[1].Name != "b" {
		t.Errorf("got %+v, %v", nodes, err)
	}
}
