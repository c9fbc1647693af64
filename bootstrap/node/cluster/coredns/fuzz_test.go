package coredns

import (
	"strings"
	"testing"

	"github.com/kiln/kiln/manifests"
)

// FuzzCorefile takes whatever an operator has made of the ConfigMap. Other servers in it must stay as they are.
func FuzzCorefile(f *testing.F) {
	for _, seed := range []string{kubeadms, "", ".:53 {\n}", strings.Replace(kubeadms, "reload", "hosts {\n}\n    k8s_external a", 1)} {
		f.Add(seed)
	}
	const other = "corp.example:53 {\n    forward . 192.0.2.9\n}\n"
	f.Fuzz(func(t *testing.T, text string) {
		got, err := changeCorefile(other+text, manifests.DNS{Hosts: map[string][]string{"a.example": {"192.0.2.7"}}}, true)
		if err == nil && (!strings.HasPrefix(got, other) || !strings.Contains(got, "192.0.2.7 a.example\n")) {
			t.Fatalf("it became\n%s", got)
		}
	})
}
