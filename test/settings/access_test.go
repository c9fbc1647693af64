//go:build cluster && linux

package settings

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
)

const issuer = "https://id.site.example:8443"

var urlSafe = base64.RawURLEncoding.EncodeToString

// serveIdentity is an OIDC provider, and an authorizer that lets its users read namespaces.
func (s *site) serveIdentity() *rsa.PrivateKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	harness.Must(s.t, err)
	s.serve(tls.NewListener(s.listen(8443), s.tls("id.site.example")), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch r.URL.Path {
		case "/.well-known/openid-configuration":
			fmt.Fprintf(w, `{"issuer": %q, "jwks_uri": %q}`, issuer, issuer+"/keys")
		case "/keys":
			fmt.Fprintf(w, `{"keys": [{"kty": "RSA", "alg": "RS256", "use": "sig", "e": "AQAB", "n": %q}]}`, urlSafe(key.N.Bytes()))
		case "/authorize":
			review, _ := io.ReadAll(r.Body)
			allowed := strings.Contains(string(review), `"oidc:readers"`) && strings.Contains(string(review), `"resource":"namespaces"`)
			fmt.Fprintf(w, `{"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "status": {"allowed": %t}}`, allowed)
		}
	}))
	return key
}

func (s *site) webhookConfig() string {
	text, err := kube.Access{Cluster: "hook", User: "api", Server: issuer + "/authorize", CA: s.ca.Certificate}.Kubeconfig()
	harness.Must(s.t, err)
	return string(text)
}

// asAlice asks by the public name, trusting only the site's CA.
func (c cluster) asAlice(note, path string) (status int, body string) {
	claims := fmt.Sprintf(`{"iss": %q, "aud": "kubernetes", "sub": "alice", "groups": ["readers"], "exp": %d, "note": %s}`, issuer, time.Now().Unix()+600, quoted(note))
	signed := urlSafe([]byte(`{"alg": "RS256"}`)) + "." + urlSafe([]byte(claims))
	sum := sha256.Sum256([]byte(signed))
	signature, err := rsa.SignPKCS1v15(nil, c.signer, crypto.SHA256, sum[:])
	harness.Must(c.t, err)
	request, err := http.NewRequest(http.MethodGet, "https://"+c.Lab().API.String()+path, nil)
	harness.Must(c.t, err)
	request.Header.Set("Authorization", "Bearer "+signed+"."+urlSafe(signature))
	transport := &http.Transport{TLSClientConfig: trusting(c.ca.Certificate, "api.site.example"), DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	harness.Must(c.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	harness.Must(c.t, err)
	return response.StatusCode, string(text)
}

func trusting(ca, name string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca))
	return &tls.Config{RootCAs: roots, ServerName: name}
}

// served returns the certificate that a client gets who trusts ca and asks for name.
func (c cluster) served(ca, name string) (*x509.Certificate, error) {
	conn, err := tls.Dial("tcp", c.Lab().API.String(), trusting(ca, name))
	if err != nil {
		return nil, fmt.Errorf("asking for %s: %w", name, err)
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0], nil
}

func checkCertificates(c cluster) {
	clusterCA := c.Exec("cp", "cat", "/etc/kubernetes/pki/ca.crt")
	for name, ca := range map[string]string{"api.site.example": c.ca.Certificate, "extra.example": clusterCA, "203.0.113.9": clusterCA, "cp.example": clusterCA} {
		if _, err := c.served(ca, name); err != nil {
			c.t.Error(err)
		}
	}
}

func checkSignIn(c cluster) {
	harness.Eventually(c.t, 30*time.Second, "the token and the webhook", func() error {
		if status, body := c.asAlice(odd, "/api/v1/namespaces"); status != http.StatusOK {
			return errors.New(body)
		}
		return nil
	})
	_, body := c.asAlice(odd, "/api/v1/secrets")
	has(c.t, body, `User \"oidc:alice\" cannot list`)
	if status, body := c.asAlice("other", "/api/v1/namespaces"); status != http.StatusUnauthorized {
		c.t.Errorf("a token without the required claim got %d: %s", status, body)
	}
}

func checkPodSecurity(c cluster) {
	run := func(namespace string, more ...string) string {
		out, _ := c.try(append([]string{"run", "p", "--dry-run=server", "--image", osimage.ProbeRef, "-n", namespace}, more...)...)
		return out
	}
	c.kubectl("create", "namespace", "trusted")
	has(c.t, run("default", "--privileged"), `forbidden: violates PodSecurity "baseline:latest"`)
	has(c.t, run("default"), `would violate PodSecurity "restricted:latest"`, "pod/p created")
	c.kubectl("wait", "--for=create", "-n", "trusted", "serviceaccount/default")
	has(c.t, run("trusted", "--privileged"), "pod/p created")
}

func checkAudit(c cluster) {
	c.kubectl("create", "configmap", "unheard")
	c.kubectl("get", "configmap", "unheard")
	c.kubectl("create", "secret", "generic", "heard", "--from-literal=a=b", "--from-literal=telltale=c")
	c.kubectl("get", "secret", "heard")
	log := c.Exec("cp", "grep", "-e", "heard", "-e", "telltale", "/var/log/audit/api.log")
	has(c.t, log, `"requestURI":"/api/v1/namespaces/default/secrets/heard"`)
	if strings.Contains(log, "configmaps/unheard") || strings.Contains(log, "telltale") {
		c.t.Errorf("the log holds what a rule leaves out, or a Secret's content:\n%s", log)
	}
}

func checkEncryption(c cluster) {
	c.kubectl("create", "secret", "generic", "sealed", "--from-literal=a=telltale")
	const pki = "/etc/kubernetes/pki/etcd/"
	stored := c.Exec("cp", "etcdctl", "--cacert", pki+"ca.crt", "--cert", pki+"peer.crt", "--key", pki+"peer.key",
		"--endpoints", "https://127.0.0.1:2379", "get", "/registry/secrets/default/sealed")
	if !strings.Contains(stored, "k8s:enc:secretbox:v1:") || strings.Contains(stored, "telltale") {
		c.t.Errorf("etcd holds %q", stored)
	}
}

func checkSecretsStayHidden(c cluster) {
	memory := harness.Decode[struct {
		Orders struct{ Secrets map[string]json.RawMessage }
	}](c.t, c.Exec("web", "cat", "/var/lib/kiln/node.json"))
	if len(memory.Orders.Secrets) != 2 {
		c.t.Errorf("the worker has %d secrets, and needs only two passwords", len(memory.Orders.Secrets))
	}
	if found := c.TryExec("web", "find", "/etc/kubernetes/pki", "-type", "f").Stdout; strings.TrimSpace(found) != "/etc/kubernetes/pki/ca.crt" {
		c.t.Errorf("the worker has\n%s", found)
	}
	shown := c.Run("config", "--explain") + c.Run("status", "--json") + c.Run("node", "logs", "web") +
		c.Exec("cp", "journalctl") + c.Exec("web", "crictl", "info") + c.kubectl("get", "configmaps,pods", "-A", "-o", "json")
	for _, file := range []string{c.Lab().ManifestPath(), c.Lab().ConsolePath("rendezvous")} {
		text, err := os.ReadFile(file)
		harness.Must(c.t, err)
		shown += string(text)
	}
	if i := strings.Index(shown, "hunter2"); i >= 0 {
		c.t.Errorf("a password shows: %s", shown[max(i-200, 0):i+7])
	}
}

func checkRotation(c cluster) {
	before, err := c.served(c.ca.Certificate, "api.site.example")
	harness.Must(c.t, err)
	c.push("pause", "far:2")
	c.writeCertificate()
	c.t.Setenv(passwordVariable, "hunter3")
	if c.pull("far.example/far:2") == nil {
		c.t.Fatal("the old password still works")
	}
	has(c.t, c.Run("apply"), "Changed secrets.")
	has(c.t, c.Run("apply"), "already serves this manifest")
	harness.Eventually(c.t, 30*time.Second, "the new password", func() error { return c.pull("far.example/far:2") })
	harness.Eventually(c.t, 90*time.Second, "the new certificate", func() error {
		now, err := c.served(c.ca.Certificate, "api.site.example")
		if err == nil && now.Equal(before) {
			return errors.New("the old one is served")
		}
		return err
	})
}
