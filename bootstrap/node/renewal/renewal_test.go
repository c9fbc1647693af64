package renewal

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/test/must"
)

func TestRenewalChangesOnlyTheDates(t *testing.T) {
	const life = 30 * time.Hour
	dir, now := t.TempDir(), time.Now().Truncate(time.Second)
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	ca := must.Get(pki.NewAuthority("ca", now, 1000*time.Hour))
	leaf := must.Get(must.Get(pki.ParseAuthority(ca)).Issue(pki.Leaf{Name: "n", Group: "g", Hosts: []string{"a.example", "192.0.2.1"}, Server: true, Client: true, Life: life}, now))
	write("ca.crt", ca.Certificate)
	write("ca.key", ca.Key)
	write("leaf.crt", leaf.Certificate)
	write("leaf.conf", string(must.Get(kube.Access{Cluster: "c", User: "u", Server: "https://s", CA: ca.Certificate, Certificate: leaf.Certificate, Key: leaf.Key}.Kubeconfig())))
	says := func(c *x509.Certificate) []any {
		return []any{c.RawSubject, c.DNSNames, c.IPAddresses, c.KeyUsage, c.ExtKeyUsage, c.RawSubjectPublicKeyInfo}
	}

	for _, name := range []string{"leaf.crt", "leaf.conf"} {
		f := File{Path: filepath.Join(dir, name), CA: filepath.Join(dir, "ca")}
		old := must.Get(f.Read())
		for after, want := range map[time.Duration]bool{0: false, 19 * time.Hour: false, 21 * time.Hour: true, 2 * life: true, -2 * time.Hour: true} {
			if pki.Due(old, now.Add(after), life) != want {
				t.Errorf("due after %s: %t", after, !want)
			}
		}
		if !pki.Due(old, now, time.Hour) {
			t.Error("one that lasts too long is not due")
		}
		if err := f.Renew(old, time.Unix(0, 0), life); err == nil || !strings.Contains(err.Error(), "clock") {
			t.Errorf("a clock before the CA's start gives %v", err)
		}
		later := now.Add(2 * life)
		if err := f.Renew(old, later, life); err != nil {
			t.Fatal(err)
		}
		if got := must.Get(f.Read()); !reflect.DeepEqual(says(got), says(old)) || !got.NotAfter.Equal(later.Add(life)) || pki.Due(got, later, life) {
			t.Errorf("%s became %v until %s", name, says(got), got.NotAfter)
		}
	}
	if config := must.Get(kube.ParseKubeconfig(must.Get(os.ReadFile(filepath.Join(dir, "leaf.conf"))))); string(config.CA) != ca.Certificate {
		t.Error("the kubeconfig's CA has changed")
	}
}
