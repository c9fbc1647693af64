//go:build cluster

package security

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/must"
)

// revoking is the lab of TestRevokedMeansRevoked, as one of its stages uses it.
type revoking struct {
	*harness.Project
	t *testing.T
	// owner is the configuration of the owner's kubeconfig, and admin a client with it.
	owner kube.Config
	admin *kube.Client
	// ended holds the certificates that were revoked so far, and kept those that must go on working.
	ended, kept map[string]pki.Pair
}

func (c revoking) await(limit time.Duration, what string, try func() error) {
	c.t.Helper()
	began := time.Now()
	harness.Eventually(c.t, limit, what, try)
	c.t.Logf("%s after %s", what, time.Since(began).Round(10*time.Millisecond))
}

// prints runs kiln, which must end with that exit code and say that.
func (c revoking) prints(code int, text string, args ...string) {
	c.t.Helper()
	began := time.Now()
	r := c.Try(args...)
	c.t.Logf("kiln %s took %s\n%s%s", strings.Join(args, " "), time.Since(began).Round(10*time.Millisecond), r.Stdout, r.Stderr)
	if r.Code != code || !strings.Contains(r.Stdout+r.Stderr, text) {
		c.t.Errorf("got exit %d, want %d with %q", r.Code, code, text)
	}
}

func (c revoking) awaitReady(names ...string) {
	c.t.Helper()
	since := time.Now()
	for _, name := range names {
		c.await(2*time.Minute, name+" is ready", func() error {
			time.Sleep(500 * time.Millisecond)
			r := c.Try("status", "--json")
			if r.Err != nil {
				return r.Err
			}
			for _, n := range harness.Decode[struct {
				Nodes []struct {
					Name  string
					Ready bool
					Seen  time.Time
				}
			}](c.t, r.Stdout).Nodes {
				if n.Name == name && n.Ready && n.Seen.After(since) {
					return nil
				}
			}
			return errors.New("it is not")
		})
	}
}

func (c revoking) address(name string) string {
	node, _ := c.Lab().Node(name)
	return node.Address.String()
}

func (c revoking) disk(name, path string) string {
	return filepath.Join(c.Lab().Home(name), "state", path)
}

func pairOf(certificate tls.Certificate) pki.Pair {
	return pki.Pair{
		Certificate: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})),
		Key:         string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must.Get(x509.MarshalPKCS8PrivateKey(certificate.PrivateKey))})),
	}
}

func pairIn(kubeconfig string) pki.Pair {
	return pairOf(must.Get(kube.ParseKubeconfig([]byte(kubeconfig))).Certificate)
}

// kubelets returns the kubelet's certificate for a client or a server.
func (c revoking) kubelets(node, use string) pki.Pair {
	text := []byte(c.Exec(node, "cat", "/var/lib/kubelet/pki/kubelet-"+use+"-current.pem"))
	return pairOf(must.Get(tls.X509KeyPair(text, text)))
}

func (c revoking) reader(node string) pki.Pair {
	return harness.Decode[struct{ Reader pki.Pair }](c.t, c.Exec(node, "cat", "/var/lib/kiln/node.json")).Reader
}

func (c revoking) as(p pki.Pair) *kube.Client {
	config := c.owner
	config.Certificate = must.Get(tls.X509KeyPair([]byte(p.Certificate), []byte(p.Key)))
	api := must.Get(kube.New(config))
	c.t.Cleanup(api.Close)
	return api
}

// at asks one control plane's API server for what every user may read.
func (c revoking) at(plane string, p pki.Pair) error {
	const script = `printf %s "$1" > /run/asker.pem && kubectl --kubeconfig /dev/null --server "$2" --certificate-authority /etc/kubernetes/pki/ca.crt` +
		` --client-certificate /run/asker.pem --client-key /run/asker.pem --request-timeout 5s get --raw /api`
	return c.TryExec(plane, "sh", "-c", script, "sh", p.Certificate+p.Key, "https://"+c.address(plane)+":6443").Err
}

func isRevoked(err error) error {
	if err == nil || !strings.Contains(err.Error(), "its certificate has been revoked") {
		return fmt.Errorf("it is not refused as revoked: %w", errors.Join(err, errors.New("the request ended so")))
	}
	return nil
}

// verdicts fails unless all that was revoked is refused, and all else works.
func (c revoking) verdicts(ask func(pki.Pair) error) (err error) {
	for name, p := range c.ended {
		if failure := isRevoked(ask(p)); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", name, failure))
		}
	}
	for name, p := range c.kept {
		if failure := ask(p); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s must work: %w", name, failure))
		}
	}
	return err
}

// wantVerdicts does not wait: the command that revoked has.
func (c revoking) wantVerdicts() {
	c.t.Helper()
	if err := c.verdicts(c.ask); err != nil {
		c.t.Error(err)
	}
}

func (c revoking) ask(p pki.Pair) error {
	_, err := c.as(p).Raw(c.t.Context(), "/api")
	return err
}

func (c revoking) end(names ...string) {
	for _, name := range names {
		c.ended[name] = c.kept[name]
		delete(c.kept, name)
	}
}

// watching opens a watch, and returns what fails until the API server has ended it and refuses the next.
func (c revoking) watching(p pki.Pair) (ended func() error) {
	listed, failed := make(chan bool, 1), make(chan error, 100)
	go kube.Follow(c.t.Context(), c.as(p), "/api/v1/nodes", kube.Events[kube.Node]{
		Listed:  func([]kube.Node) { listed <- true },
		Changed: func(kube.Node, bool) {},
		Failed:  func(err error) { failed <- err },
	})
	select {
	case <-listed:
		time.Sleep(500 * time.Millisecond) // The watch follows the list.
	case err := <-failed:
		c.t.Fatal(err)
	}
	return func() error {
		select {
		case err := <-failed:
			return isRevoked(err)
		default:
			return errors.New("it is open")
		}
	}
}

// request asks for a certificate as a kubelet does: for serving if it names hosts, and else for a client.
func (c revoking) request(kubelet pki.Pair, node string, hosts ...string) (pki.Pair, error) {
	key, signer, usage := must.Get(pki.NewKey()), "kube-apiserver-client-kubelet", "client auth"
	template := x509.CertificateRequest{Subject: pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}}
	for _, host := range hosts {
		if signer, usage = "kubelet-serving", "server auth"; net.ParseIP(host) != nil {
			template.IPAddresses = append(template.IPAddresses, net.ParseIP(host))
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	csr := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: must.Get(x509.CreateCertificateRequest(rand.Reader, &template, key))})
	name := "test-" + strings.ToLower(rand.Text())
	_, err := kube.Create(c.t.Context(), c.as(kubelet), join.RequestsPath, json.RawMessage(fmt.Sprintf(
		`{"metadata": {"name": %q}, "spec": {"request": %s, "signerName": "kubernetes.io/%s", "usages": ["digital signature", %q]}}`, name, must.Get(json.Marshal(csr)), signer, usage)))
	for deadline := time.Now().Add(20 * time.Second); err == nil && time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		var r join.Request
		r, err = kube.Get[join.Request](c.t.Context(), c.admin, join.RequestsPath+"/"+name)
		if denial := r.Status.Conditions.Get("Denied"); denial.Type != "" {
			return pki.Pair{}, errors.New("denied: " + denial.Message)
		} else if r.Status.Conditions.True("Approved") && r.Status.Certificate != nil {
			return pki.Pair{Certificate: string(r.Status.Certificate), Key: must.Get(pki.EncodeKey(key))}, nil
		}
	}
	return pki.Pair{}, errors.Join(err, errors.New("it got no answer"))
}

// proxyOn returns the path of the node's kube-proxy, which runs whatever taints the Node has.
func (c revoking) proxyOn(node string) (path string, terminating bool, err error) {
	const pods = "/api/v1/namespaces/kube-system/pods"
	all, err := kube.List[kube.Node](c.t.Context(), c.admin, pods+"?labelSelector=k8s-app%3Dkube-proxy&fieldSelector=spec.nodeName%3D"+node)
	if len(all) != 1 {
		return "", false, errors.Join(err, fmt.Errorf("%s has %d of kube-proxy", node, len(all)))
	}
	return pods + "/" + all[0].Name, !all[0].DeletionTimestamp.IsZero(), nil
}

func (c revoking) awaitLogs(node string) {
	c.t.Helper()
	c.await(time.Minute, "a pod's log comes from "+node, func() error {
		path, terminating, err := c.proxyOn(node)
		if err == nil && terminating {
			err = errors.New("its pod is terminating")
		} else if err == nil {
			_, err = c.admin.Raw(c.t.Context(), path+"/log?tailLines=1")
		}
		return err
	})
}

// replace gives the machines fresh disks, and leaves them off.
func (c revoking) replace(names ...string) {
	c.Run(append([]string{"lab", "stop"}, names...)...)
	for _, name := range names {
		harness.Must(c.t, os.RemoveAll(c.disk(name, "")))
	}
}
