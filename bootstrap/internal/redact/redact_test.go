package redact

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

var encodings = []func(string) string{
	func(s string) string { return s },
	url.QueryEscape, url.PathEscape, strconv.Quote, inBase64,
	func(s string) string { return inBase64("u:" + s) },
	func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte("user" + s + "!")) },
	func(s string) string { return hex.EncodeToString([]byte(s)) },
	func(s string) string { return string(must.Get(json.Marshal(s))) },
}

func TestASecretIsHiddenInAnyEncoding(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	alphabet := []rune(`abcxyzABCXYZ0189 +/&=?@:"\<%é`)
	for range 300 {
		secret := "q"
		for range 2 + random.IntN(30) {
			secret += string(alphabet[random.IntN(len(alphabet))])
		}
		secret += "q"
		var secrets Secrets
		secrets.Add(secret + "\n")
		hider := secrets.Hider()
		for i, encode := range encodings {
			if got := hider.Hide("it is " + encode(secret) + " today\n"); strings.Contains(got, encode(secret)) || !strings.HasSuffix(got, " today\n") {
				t.Fatalf("%q in encoding %d gives %q", secret, i, got)
			}
		}
		if got := hider.Hide(url.QueryEscape(inBase64("me:" + secret))); got != Hidden {
			t.Fatalf("%q in two encodings gives %q", secret, got)
		}
	}
}

func TestKeysAndTokensAreKnownByTheirForm(t *testing.T) {
	hider := new(Secrets).Hider()
	for range 50 {
		key := must.Get(pki.EncodeKey(must.Get(pki.NewKey())))
		// The second line has the private part.
		for _, secret := range []string{key, strings.Split(key, "\n")[2], "abcdef.0123456789abcdef", "kiln1:demo:1:worker::AAAA"} {
			for i, encode := range encodings {
				text := encode(secret)
				if got := hider.Hide("a " + text + " b"); strings.Contains(got, text[len(text)/2-8:len(text)/2+8]) {
					t.Fatalf("%q in encoding %d gives %q", secret, i, got)
				}
			}
		}
	}
	for text, want := range map[string]string{
		"via https://me:p@ss@proxy:3128/":                "via https://me:[hidden]@proxy:3128/",
		`"Authorization":["Bearer abc"] db_password=x y`: `"Authorization":["Bearer [hidden]"] db_password=[hidden] y`,
		"eyJhbGciOiJub25lIn0.eyJzdWIiOiJhIn0.c2ln":       Hidden,
	} {
		if got := hider.Hide(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestALogStaysReadable(t *testing.T) {
	const log = `kubelet[412]: E0103 02:08:07.1 pod_workers.go:1324] "Error syncing pod" err="failed to \"StartContainer\" for \"etcd\"" podUID="3f1c9a2e-7b4d-4c1a-9e55-0a1b2c3d4e5f"
containerd[9]: msg="RunPodSandbox returns sandbox id \"9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08\"" 95% /var/lib/kubelet/pods/volumes/kubernetes.io~secret
kube-apiserver: Watch of *v1.ValidatingAdmissionPolicyBindingList at https://10.0.0.5:6443/api/v1/pods?fieldSelector=spec.nodeName%3Dworker-1 ended
systemd[1]: systemctl restart containerd, in kube-system, as /etc/licence says
`
	var secrets Secrets
	secrets.AddDocument([]byte(`{runcmd: [[systemctl, restart, containerd], "ping 10.0.0.5 worker-1", "curl https://10.0.0.5:7443"], write_files: [{path: /etc/licence}], x: kube-system}`))
	secrets.Keep("worker-1")
	if got := secrets.Hider().Hide(log); got != log {
		t.Errorf("got\n%s", got)
	}
}

func TestWhatAManifestHoldsIsHidden(t *testing.T) {
	m := must.Get(manifests.Parse("c.yaml", fmt.Appendf(nil, `apiVersion: kiln/v1
name: demo
cluster: {node: {userData: {cloudInit: {runcmd: ["login --password=one1 Two2two2"], write_files: [{path: /etc/a, encoding: b64, content: %s}]}}}}
roles: {worker: {count: 1, userData: {ignition: {storage: {files: [{path: /etc/b, contents: {source: "data:,four%%20by%%20four"}}]}}}}}
`, inBase64("threefold\n")), nil))
	m.Secrets = manifests.SecretValues{"file:tokens": []byte("five5five,ann,1\nsix6sixes,bob,2\n")}
	var objects []manifests.Object
	must.Do(json.Unmarshal([]byte(`[{"kind": "Secret", "stringData": {"a": "seven"}, "data": {"b": "`+inBase64("eight")+`"}},
		{"kind": "Pod", "spec": {"env": [{"name": "DB_PASSWORD", "value": "nine"}, {"name": "MODE", "value": "plain"}]}}]`), &objects))
	m.Objects = map[string]manifests.AddonObjects{"shop": {Chart: objects}}
	var secrets Secrets
	secrets.AddManifest(m)
	secrets.AddUserData(m)
	got := secrets.Hider().Hide("one1;Two2two2;threefold;four by four;five5five;six6sixes;seven;eight;nine;plain")
	if got != strings.Repeat(Hidden+";", 9)+"plain" {
		t.Error(got)
	}
}

func FuzzHide(f *testing.F) {
	f.Add("a: [hunter2, {value: b}]", "x %68unter2 \\u0041 aHVudGVyMg==")
	f.Fuzz(func(t *testing.T, document, text string) {
		var secrets Secrets
		secrets.AddDocument([]byte(document))
		if got := secrets.Hider().HideJSON(must.Get(json.Marshal([]string{text}))); !json.Valid([]byte(got)) {
			t.Error(got)
		}
	})
}

func BenchmarkHide(b *testing.B) {
	var secrets Secrets
	secrets.Add("hunter2", "swordfish")
	hider, text := secrets.Hider(), strings.Repeat(`kubelet[412]: E0103 pod_workers.go:1324] "Error syncing pod" err="failed to \"StartContainer\"" podUID="3f1c9a2e-7b4d"`+"\n", 1000)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		hider.Hide(text)
	}
}
