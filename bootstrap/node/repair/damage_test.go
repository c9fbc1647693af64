package repair

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/test/must"
)

const (
	kubeletConfig = "apiVersion: kubelet.config.k8s.io/v1beta1\nclusterDNS:\n- 10.0.0.10\nkind: KubeletConfiguration\nreservedSystemCPUs: \"0\"\nstaticPodPath: /etc/kubernetes/manifests\n"
	staticPod     = "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - image: etcd\n    command:\n    - etcd\n    - --v=2\n  hostNetwork: true\nstatus: {}\n"
	kubeconfig    = "apiVersion: v1\nclusters:\n- name: a\nkind: Config\nusers:\n- name: a\n  user:\n    client-certificate-data: QQ==\n    client-key-data: Qg==\n"
	flagsFile     = "KUBELET_KUBEADM_ARGS=\"--hostname-override=a\"\n"
	jsonFile      = "{\n  \"kind\": \"EncryptionConfiguration\",\n  \"resources\": []\n}\n"
	keyFile       = "c2l4dGVlbiBieXRlcyBvciBzbywgdHdpY2Ugb3ZlciE=\n"
)

func newPair() pki.Pair { return must.Get(pki.NewAuthority("test", time.Now(), time.Hour)) }

func TestEveryCutAndAllGarbageIsDamage(t *testing.T) {
	pair := newPair()
	for _, file := range []string{kubeletConfig, staticPod, kubeconfig, flagsFile, jsonFile, keyFile, pair.Certificate, pair.Key, pair.Certificate + pair.Key} {
		half := len(file) / 2
		damaged := []string{"garbage\n", "null", "{}", "a: b\n", strings.Repeat("\x00", len(file)), file[:half] + "\xff\xfe" + file[half+2:], file + "\x00\x00"}
		for n := range len(strings.TrimSpace(file)) {
			damaged = append(damaged, file[:n])
		}
		for _, now := range damaged {
			if judge([]byte(now), []byte(file)) == "" {
				t.Errorf("%q passes for an edit of %q", now, file)
			}
		}
	}
}

func inKubeconfig(file string) string {
	return strings.NewReplacer("QQ==", base64.StdEncoding.EncodeToString([]byte(file)), "    client-key-data: Qg==\n", "").Replace(kubeconfig)
}

func TestChangedBytesInAKeyOrCertificateAreDamage(t *testing.T) {
	newFiles := func() []string {
		pair, key := newPair(), must.Get(rsa.GenerateKey(rand.Reader, 1024))
		return []string{
			pair.Certificate, pair.Key,
			string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
			string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must.Get(x509.MarshalPKIXPublicKey(&key.PublicKey))})),
		}
	}
	next := newFiles()
	for i, file := range newFiles() {
		for _, form := range []func(string) string{strings.Clone, inKubeconfig} {
			if damage := judge([]byte(form(next[i])), []byte(form(file))); damage != "" {
				t.Errorf("a new %.30s is %s", file, damage)
			}
			b, _ := pem.Decode([]byte(file))
			for at := 0; at+8 <= len(b.Bytes); at += 5 {
				der := bytes.Clone(b.Bytes)
				copy(der[at:], "garbage!")
				if judge([]byte(form(string(pem.EncodeToMemory(&pem.Block{Type: b.Type, Bytes: der})))), []byte(form(file))) != Garbled {
					t.Errorf("garbage at %d of a %s passes", at, b.Type)
				}
			}
		}
	}
}

func TestAnEmptyObjectIsAFormat(t *testing.T) {
	for now, want := range map[string]string{"\u0647": Garbled, `{"a": 1}`: ""} {
		if got := judge([]byte(now), []byte("{}")); got != want {
			t.Errorf("%q is %q", now, got)
		}
	}
}

func TestAnEditIsNoDamage(t *testing.T) {
	old, next := newPair(), newPair()
	for name, c := range map[string]struct{ was, now string }{
		"a flag":                   {staticPod, strings.Replace(staticPod, "--v=2", "--v=4", 1)},
		"a repeated key":           {kubeletConfig, kubeletConfig + "reservedSystemCPUs: \"1\"\n"},
		"the last lines go":        {kubeletConfig + "maxPods: 5\npodsPerCore: 2\n", kubeletConfig},
		"and the line's end":       {kubeletConfig + "maxPods: 5\n", strings.TrimSpace(kubeletConfig)},
		"an own pod's last line":   {"kind: Pod\nspec:\n  a: 1\n  hostPID: true\n", "kind: Pod\nspec:\n  a: 1\n"},
		"no last newline":          {flagsFile, strings.TrimSpace(flagsFile)},
		"saved on Windows":         {staticPod, "\ufeff" + strings.ReplaceAll(staticPod, "\n", "\r\n")},
		"all commented out":        {staticPod, "#" + strings.ReplaceAll(staticPod, "\n", "\n#")},
		"JSON becomes YAML":        {jsonFile, "kind: EncryptionConfiguration\nresources: []\n"},
		"other flags":              {flagsFile, "# mine\nKUBELET_KUBEADM_ARGS=\n"},
		"a new certificate":        {old.Certificate, next.Certificate},
		"a bundle loses a CA":      {next.Certificate + old.Certificate, next.Certificate},
		"the key comes first":      {old.Certificate + old.Key, next.Key + next.Certificate},
		"a list of tokens shrinks": {"a,alice,1\nb,bob,2\n", "a,alice,1\n"},
	} {
		if damage := judge([]byte(c.now), []byte(c.was)); damage != "" {
			t.Errorf("%s: taken to be %s", name, damage)
		}
	}
}

func TestARawKeyIsJudgedByItsLength(t *testing.T) {
	const key = "\x01\xff\x00key"
	for now, want := range map[string]string{"": Empty, key[:2]: CutShort, "\x00\x00\x00\x00\x00\x00": Garbled, "\x02\xfenew!": ""} {
		if got := judge([]byte(now), []byte(key)); got != want {
			t.Errorf("%q is %q", now, got)
		}
	}
}

func FuzzJudge(f *testing.F) {
	for _, file := range []string{kubeletConfig, jsonFile, newPair().Certificate} {
		f.Add([]byte(file[:40]), []byte(file))
	}
	f.Fuzz(func(t *testing.T, now, spare []byte) {
		if judge(now, spare) == "" && (len(now) == 0 || isText(spare) && bytes.Contains(now, []byte{0})) {
			t.Errorf("%q passes", now)
		}
	})
}
