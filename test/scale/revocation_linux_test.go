//go:build cluster || bench

package scale

import (
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/renameio/v2"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/node/revocation"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/must"
)

// webhookAt serves an authorizer, and returns the path of its kubeconfig.
func webhookAt(t *testing.T, handler http.HandlerFunc) (*httptest.Server, string) {
	server, path := httptest.NewTLSServer(handler), filepath.Join(t.TempDir(), "webhook.conf")
	t.Cleanup(server.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	harness.Must(t, os.WriteFile(path, must.Get(kube.Access{Cluster: "hook", User: "api", Server: server.URL, CA: string(ca)}.Kubeconfig()), 0o600))
	return server, path
}

func TestManyRevocationsBesideAUsersAuthorizers(t *testing.T) {
	programs, inside := inOwnNetwork(t)
	if !inside {
		return
	}
	refuser, refusing := webhookAt(t, revocation.Deny)
	_, own := webhookAt(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"apiVersion": "authorization.k8s.io/v1beta1", "kind": "SubjectAccessReview", "status": {"allowed": %t}}`, strings.Contains(string(must.Get(io.ReadAll(r.Body))), `"hooked"`))
	})
	var o protocol.DesiredState
	o.Cluster.APIServer.AuthorizationModes = []string{"Node", "ABAC", "RBAC", "Webhook"}
	o.Cluster.APIServer.Args = map[string]string{"authorization-webhook-config-file": own, "authorization-webhook-cache-authorized-ttl": "0s"}
	config, policy := filepath.Join(t.TempDir(), "authorization.yaml"), filepath.Join(t.TempDir(), "abac.jsonl")
	harness.Must(t, os.WriteFile(policy, []byte(`{"apiVersion": "abac.authorization.kubernetes.io/v1beta1", "kind": "Policy", "spec": {"user": "listed", "resource": "nodes"}}`), 0o600))
	now, list := time.Now(), protocol.Revocations{}
	write := func() {
		harness.Must(t, renameio.WriteFile(config, must.Get(revocation.Configuration(kubeadm.Authorizers(o), list, refusing, now)), 0o600))
	}
	write()
	c := startCluster(t, programs, "--authorization-config", config, "--authorization-policy-file", policy)

	person := func(user, by string, serial uint64) pki.Leaf {
		return pki.Leaf{Name: user, Client: true, More: protocol.Kubeconfig{Person: protocol.Person{Access: protocol.AccessView}, By: by, Serial: serial}.CertificateGroups()}
	}
	plain := func(user string) pki.Leaf {
		return pki.Leaf{Name: user, Group: protocol.AccessView.Group(), Client: true}
	}
	const odd = "Zoë O'Neil"
	cases := map[string]struct {
		leaf    pki.Leaf
		revoked bool
	}{
		"a reader without a serial": {join.Reader("node-7", 0), true},
		"a reader before":           {join.Reader("node-4999", 0, protocol.SerialGroup(99)), true},
		"a reader since":            {join.Reader("node-7", 0, protocol.SerialGroup(100)), false},
		"a reader long since":       {join.Reader("node-7", 0, protocol.SerialGroup(1000)), false},
		"another node":              {join.Reader("node-5000", 0), false},
		"a spared node":             {join.Reader("node-8", 0), false},
		"a person before":           {person(odd, "owner", 9), true},
		"a person since":            {person(odd, "owner", 101), false},
		"another of that name":      {plain(odd), false},
		"by a revoked operator":     {person("bob", "carol", 500), true},
		"that operator's old one":   {plain("kiln:carol"), true},
		"an operator who has time":  {plain("kiln:dan"), false},
		"the owner's old one":       {plain("kiln:owner"), true},
		"the owner's next":          {person("kiln:owner", "owner", 101), false},
		"by ABAC":                   {pki.Leaf{Name: "listed", Client: true}, false},
		"by the user's webhook":     {pki.Leaf{Name: "hooked", Client: true}, false},
	}
	entries := []protocol.Revocation{
		{Kind: protocol.RevokedUser, Name: odd, Serial: 100}, {Kind: protocol.RevokedUser, Name: "kiln:owner", Serial: 100}, {Kind: protocol.RevokedOperator, Name: "carol"},
		{Kind: protocol.RevokedOperator, Name: "dan", Later: true, At: now.Add(time.Hour)}, {Kind: protocol.RevokedCertificate, Name: fmt.Sprintf("%x", sha256.Sum256(nil))},
	}
	for i := range 5000 {
		entries = append(entries, protocol.Revocation{Kind: protocol.RevokedNode, Name: fmt.Sprint("node-", i), Serial: 100})
	}
	for i := range entries {
		entries[i].Until = now.Add(24 * time.Hour)
	}
	ask := func(leaf pki.Leaf) error {
		api := c.client(leaf, &atomic.Int64{})
		defer api.Close()
		_, err := api.Raw(t.Context(), "/api/v1/nodes")
		return err
	}
	harness.Must(t, kube.Apply(t.Context(), c.admin, "/api/v1/nodes/one", kube.Node{TypeMeta: kube.TypeMeta{APIVersion: "v1", Kind: "Node"}, ObjectMeta: kube.ObjectMeta{Name: "one"}}))
	verdicts := func(inForce bool) (all error) {
		for name, c := range cases {
			if err := ask(c.leaf); (err != nil) != (c.revoked && inForce) || err != nil && !strings.Contains(err.Error(), "has been revoked") {
				all = errors.Join(all, fmt.Errorf("%s: revoked should be %t", name, c.revoked && inForce), err)
			}
		}
		return all
	}
	harness.Eventually(t, 30*time.Second, "all to work", func() error { return verdicts(false) })

	list = protocol.Revocations{Spared: []string{"node-8"}}.With(now, entries...)
	began := time.Now()
	write()
	harness.Eventually(t, 50*time.Second, "the revocations", func() error { return verdicts(true) })
	t.Logf("%d revocations were in force after %s", len(list.List), time.Since(began).Round(100*time.Millisecond))
	if err := ask(pki.Leaf{Name: "stranger", Client: true}); err == nil {
		t.Error("a stranger may read the Nodes")
	}

	refuser.Close()
	if refused, other := ask(join.Reader("node-7", 0)), ask(join.Reader("node-5000", 0)); refused == nil || other != nil {
		t.Errorf("without the webhook, a revoked node gets %v and another %v", refused, other)
	}
}
