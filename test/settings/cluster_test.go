//go:build cluster && linux

// Package settings sets as much as can stand together on one real cluster, and
// looks at each effect from outside.
package settings

import (
	"crypto/rsa"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
)

const (
	// odd must arrive as it is, in whatever file it is written to.
	odd           = "-a \"b\" 'c'\n$(d) $$e %f {{ g }} \\h: #i"
	proxyPassword = "hunter2 proxy" + odd
	secondAddress = "198.18.0.200"
	uninitialized = "node.cloudprovider.kubernetes.io/uninitialized"
)

func TestMain(m *testing.M) { harness.Main(m) }

type cluster struct {
	*harness.Project
	*site
	t      *testing.T
	store  string
	signer *rsa.PrivateKey
}

func TestEverySettingTakesEffect(t *testing.T) {
	c := start(t)
	for _, check := range []struct {
		name string
		run  func(cluster)
	}{
		{"certificates", checkCertificates},
		{"OIDC and a webhook", checkSignIn},
		{"pod security", checkPodSecurity},
		{"audit", checkAudit},
		{"encryption", checkEncryption},
		{"labels, taints and address", checkNodes},
		{"kubelet", checkKubelet},
		{"flags, patches and images", checkPrograms},
		{"mirror", checkMirror},
		{"containerd", checkContainerd},
		{"insecure registry", checkInsecureRegistry},
		{"closed registries", checkClosedRegistries},
		{"DNS", checkDNS},
		{"dual stack and iptables", checkBothFamilies},
		{"add-on metrics", checkMetrics},
		{"add-on local volume", checkLocalVolume},
		{"add-ons of the user", checkOwnAddons},
		{"add-ons change", checkAddonChanges},
		{"add-on applied afresh", checkAddonAfresh},
		{"kiln check", func(c cluster) { c.Run("check") }},
		{"proxy", checkProxy},
		{"secrets stay hidden", checkSecretsStayHidden},
		{"secrets rotate", checkRotation},
	} {
		t.Run(check.name, func(t *testing.T) {
			c := c
			c.t, c.Project = t, c.For(t)
			check.run(c)
		})
	}
}

func start(t *testing.T) cluster {
	ca, err := pki.NewAuthority("site", time.Now(), time.Hour)
	harness.Must(t, err)
	c := cluster{Project: harness.New(t, manifest(t, ca)), site: &site{t: t, ca: ca}, t: t}
	t.Setenv(passwordVariable, "hunter2 registry"+odd)
	c.write("proxy-password", proxyPassword+"\n")
	c.write("webhook.json", c.webhookConfig())
	c.writeCertificate()
	writeAddons(t, c.Project)

	c.Up("--no-wait")
	c.labNet = c.Network()
	c.serveDNS(53, ".site.example.", gateway)
	// Not the whole search domain, where a wildcard would answer for the cluster's names too.
	c.serveDNS(5300, "wiki.corp.example.", "192.0.2.80")
	c.store, c.signer = c.serveRegistries(), c.serveIdentity()
	// Only once the machine has its first address, since networkd drops any that came before.
	harness.Eventually(t, 2*time.Minute, "the worker's network", func() error {
		return c.TryExec("web", "sh", "-c", "ip route | grep -q default && ip address add "+secondAddress+"/24 dev eth0").Err
	})
	harness.Eventually(t, 3*time.Minute, "the cluster to form", func() error { return c.Try("kubeconfig").Err })
	c.push(osimage.Pause, "hub/library/pause:9")
	c.push(osimage.Probe, "hub/library/app:1")
	c.write("kubeconfig", c.Run("kubeconfig"))
	c.kubectl("wait", "--for=create", "--timeout=3m", "node/web")

	// The test plays the cloud's controller manager. Removing a taint fails unless it is there.
	c.kubectl("taint", "node", "cp", "web", uninitialized+"-")
	c.Up()
	c.kubectl("wait", "--for=create", "serviceaccount/default")
	c.kubectl("apply", "-f", "testdata/workload.yaml")
	return c
}

func manifest(t *testing.T, ca pki.Pair) string {
	text, err := os.ReadFile("testdata/cluster.yaml")
	harness.Must(t, err)
	return "x-ca: &ca " + quoted(ca.Certificate) + "\nx-odd: &odd " + quoted(odd) + "\n" + string(text)
}

// quoted is JSON, and so YAML too.
func quoted(text string) string {
	raw, _ := json.Marshal(text)
	return string(raw)
}

func (c cluster) write(name, text string) {
	harness.Must(c.t, os.WriteFile(c.Path(name), []byte(text), 0o600))
}

func (c cluster) writeCertificate() {
	pair := c.issue("api.site.example")
	c.write("api.crt", pair.Certificate)
	c.write("api.key", pair.Key)
}

func (c cluster) try(args ...string) (string, error) {
	flags := []string{"--kubeconfig", c.Path("kubeconfig"), "--cache-dir", c.Path("kube-cache")}
	out, err := exec.CommandContext(c.t.Context(), c.Lab().KubectlPath(), append(flags, args...)...).CombinedOutput()
	return string(out), err
}

func (c cluster) kubectl(args ...string) string {
	c.t.Helper()
	out, err := c.try(args...)
	if err != nil {
		c.t.Fatalf("kubectl %s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return out
}

func (c cluster) ready(pods ...string) {
	c.t.Helper()
	c.kubectl(append([]string{"wait", "--for=condition=Ready", "--timeout=45s", "pod"}, pods...)...)
}
