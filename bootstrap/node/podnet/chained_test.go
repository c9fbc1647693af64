package podnet

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestChainedPluginsStay(t *testing.T) {
	const (
		own   = `{"cniVersion":"1.0.0","name":"kiln","plugins":[{"mtu":1450,"type":"bridge"},{"type":"portmap"}]}`
		istio = `{"exclude":["kube-system"],"type":"istio-cni"}`
	)
	path := filepath.Join(t.TempDir(), "10-kiln.conflist")
	after := func(file string) string {
		if err := os.WriteFile(path, []byte(file), 0o644); err != nil {
			t.Fatal(err)
		}
		return string(withChained(path, []byte(own)))
	}
	chained := strings.Replace(own, "}]}", "},"+istio+"]}", 1)
	if theirs := strings.ReplaceAll(chained, ",", ",\n\t"); after(theirs) != theirs {
		t.Errorf("a file that was right became %s", after(theirs))
	}
	for file, want := range map[string]string{
		strings.Replace(chained, "1450", "9000", 1):            chained,
		strings.Replace(own, "portmap", "portmaq", 1):          own,
		strings.Replace(own, "}]}", `},null,{"type":[]}]}`, 1): own,
		own[:20]: own,
		"":       own,
	} {
		if got := strings.Join(strings.Fields(after(file)), ""); got != want {
			t.Errorf("%s became %s", file, got)
		}
	}
}
