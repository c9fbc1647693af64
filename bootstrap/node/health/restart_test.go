package health

import (
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func TestExitedFindsTheCause(t *testing.T) {
	for log, want := range map[string]string{
		"":                       "it left no log",
		"starting\nit broke\n\n": "it broke",
		"flag provided but not defined: -x\nUsage:\n  etcd [flags]\n": "flag provided but not defined: -x",
		"W1 warning\nError: unknown flag: --x\nUsage:\n":              "Error: unknown flag: --x",
	} {
		if got := Exited(log).Error(); got != "does not start: "+want {
			t.Errorf("%q gives %q", log, got)
		}
	}
}

const manifest = `metadata: {name: etcd}
spec:
  containers:
  - name: etcd
    command: [etcd, "no", "0644", "1e3", "2030-01-01"]
    ports: [{name: probe-port, containerPort: 2381}]
    livenessProbe: {httpGet: {host: 127.0.0.1, path: /livez, port: 1}}
    readinessProbe: {httpGet: {host: 127.0.0.1, path: /readyz, port: probe-port, scheme: HTTP}}
`

func TestMarkChangesNothingElse(t *testing.T) {
	marked, err := Mark([]byte(manifest), "12")
	if err != nil || !SamePod(marked, []byte(manifest)) || SamePod(marked, []byte(strings.Replace(manifest, "2381", "2382", 1))) {
		t.Fatalf("%v\n%s", err, marked)
	}
	for _, text := range []string{`"no"`, `"0644"`, `"1e3"`, `"2030-01-01"`, `"12"`} {
		if !strings.Contains(string(marked), text) {
			t.Errorf("%s is no longer text in\n%s", text, marked)
		}
	}
	var p pod
	if err := yaml.Unmarshal(marked, &p); err != nil || p.probeURL("etcd") != "http://127.0.0.1:2381/readyz" {
		t.Errorf("the probe is %q (%v)", p.probeURL("etcd"), err)
	}
}
