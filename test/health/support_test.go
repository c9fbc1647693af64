//go:build cluster && linux

package health

import (
	"archive/tar"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/kiln/kiln/test/harness"
)

const secretive = `apiVersion: kiln/v1
name: care
image: {addons: [./shop]}
roles: {control-plane: {count: 1}, worker: {count: 1}}
cluster:
  addons: {shop: {}}
  proxy: {https: "http://127.0.0.1:9", username: pat, password: {file: proxy-password}}
  registries: {registry.example: {username: robin, password: {file: registry-password}}}
  node:
    userData:
      cloudInit:
        write_files: [{path: /etc/licence, content: "marzipan teapot\nsecond-line-77\n"}]
        runcmd: ["echo Quince9Jelly >/etc/word"]
`

// giveSecrets writes the files that the manifest names, and returns the secrets in all of them.
func (c tended) giveSecrets() []string {
	for name, text := range map[string]string{
		"proxy-password":               "p@ss w/ord&=?\n",
		"registry-password":            "hunter2\n",
		"shop/addon.yaml":              "apiVersion: kiln/v1\nchart: ./chart\nvalues: {licence: gooseberryfool, database: {password: t0psy}}\n",
		"shop/secret.yaml":             "apiVersion: v1\nkind: Secret\nmetadata: {name: plain}\nstringData: {a: swordfish}\ndata: {b: YmFycmFjdWRh}\n",
		"shop/chart/Chart.yaml":        "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
		"shop/chart/templates/cm.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: shop}\ndata: {l: {{ .Values.licence }}, d: {{ .Values.database.password }}}\n",
	} {
		harness.Must(c.t, errors.Join(os.MkdirAll(filepath.Dir(c.Path(name)), 0o755), os.WriteFile(c.Path(name), []byte(text), 0o600)))
	}
	return []string{"p@ss w/ord&=?", "hunter2", "gooseberryfool", "t0psy", "swordfish", "barracuda", "marzipan teapot", "second-line-77", "Quince9Jelly"}
}

var (
	privateKey = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*PRIVATE KEY-----`)
	otherKey   = regexp.MustCompile(`kiln1:[^"]+|(?:"(?:seal|enrol|key)": "|client-key-data: |encryption.key:)([\w+/=]{40,})`)
)

// madeSecrets are the keys, credentials and tokens that the operator and the machines have.
func (c tended) madeSecrets() (secrets []string) {
	keys, err := os.ReadFile(filepath.Join(c.Lab().Home("rendezvous"), "keys.json"))
	harness.Must(c.t, err)
	text := string(keys) + c.Run("kubeconfig")
	for _, node := range []string{onlyPlane, onlyWorker} {
		text += c.Exec(node, "sh", "-c", "grep -rsh '' /etc/kubernetes /etc/kiln /var/lib/kubelet/pki /var/lib/kiln/*.json /etc/ssh; grep -sH '' /etc/kubernetes/pki/kiln/*; true")
	}
	text = strings.ReplaceAll(text, `\n`, "\n")
	secrets = privateKey.FindAllString(text, -1)
	pems := len(secrets)
	for _, found := range otherKey.FindAllStringSubmatch(text, -1) {
		if secrets = append(secrets, found[1]); found[1] == "" {
			secrets[len(secrets)-1] = found[0]
		}
	}
	if c.t.Logf("%d keys in PEM, and %d others", pems, len(secrets)-pems); pems < 15 || len(secrets)-pems < 8 {
		c.t.Error("the test has not found the cluster's keys")
	}
	return append(secrets, strings.TrimSpace(c.mustKubectl("", "create token default")), strings.TrimSpace(c.Exec(onlyPlane, "kubeadm", "token", "create")))
}

func formsOf(secret string) []string {
	forms := []string{secret, url.QueryEscape(secret), url.PathEscape(secret), url.UserPassword("", secret).String()[1:]}
	for _, before := range []string{"", "u:", "me: "} {
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(before+secret)), base64.RawURLEncoding.EncodeToString([]byte(before+secret)))
	}
	return forms
}

func (c tended) unpack(name string) map[string]string {
	file, err := os.Open(c.Path(name))
	harness.Must(c.t, err)
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	harness.Must(c.t, err)
	files := map[string]string{}
	for archive := tar.NewReader(unzipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		harness.Must(c.t, err)
		text, err := io.ReadAll(archive)
		harness.Must(c.t, err)
		files[strings.TrimPrefix(header.Name, "kiln-support/")] = string(text)
	}
}

func archiveHasNoSecret(c tended, given []string) {
	var printed strings.Builder
	var sought []string
	for _, secret := range append(given, c.madeSecrets()...) {
		for _, form := range formsOf(secret) {
			printed.WriteString("it is " + form + " today\n")
			// Any line of a key, and any long stretch of an encoded one, is a leak too.
			for _, line := range strings.Split(form, "\n") {
				for ; len(line) > 96; line = line[48:] {
					sought = append(sought, line[:48])
				}
				if !strings.HasPrefix(line, "-----") && (len(line) > 8 || line == form) {
					sought = append(sought, line)
				}
			}
		}
	}
	for _, node := range []string{onlyPlane, onlyWorker} {
		harness.Must(c.t, os.WriteFile(c.stateFile(node, "var/printed"), []byte("first line printed\n"+printed.String()+"last line printed\n"), 0o600))
		c.Exec(node, "sh", "-c", "systemd-cat -t careless </var/printed; sleep 1; journalctl --sync")
	}
	c.says(0, "Nodes in it: 2", "support -o support.tar.gz")
	files := c.unpack("support.tar.gz")
	for _, node := range []string{onlyPlane, onlyWorker} {
		if journal := files["nodes/"+node+"/journal.log"]; !strings.Contains(journal, "first line printed") || !strings.Contains(journal, "last line printed") {
			c.t.Errorf("the archive lacks the lines that were printed on %s, so this proves nothing", node)
		}
	}
	for name, text := range files {
		c.t.Logf("%s: %d bytes, %d hidden", name, len(text), strings.Count(text, "[hidden]"))
		if strings.HasSuffix(name, ".json") && !json.Valid([]byte(text)) {
			c.t.Errorf("%s is not JSON", name)
		}
		for _, secret := range sought {
			if at := strings.Index(text, secret); at >= 0 {
				c.t.Errorf("%s has %q in %q", name, secret, text[max(at-60, 0):min(at+len(secret)+30, len(text))])
				break
			}
		}
	}
	c.t.Logf("sought %d strings", len(sought))
}

func namesWhoIsGone(c tended) {
	c.Run("lab", "stop", onlyWorker)
	c.says(0, "nothing from worker-1: the time limit", "support -o late.tar.gz --timeout 8s")
	c.within(30*time.Second, "the worker is silent", func() bool { return c.node(onlyWorker).Silent })
	c.says(1, "worker-1 is silent", "node logs worker-1")
}
