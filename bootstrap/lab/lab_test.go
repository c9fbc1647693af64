package lab

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/manifests"
)

const header = "apiVersion: kiln/v1\nname: demo\n"

var containers = Platform{Driver: Container, CgroupV1: true}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func options(t *testing.T, manifest string, p Platform) Options {
	t.Helper()
	m, err := manifests.Parse("cluster.yaml", []byte(header+manifest), nil)
	must(t, err)
	image := filepath.Join(t.TempDir(), "image")
	must(t, os.WriteFile(image, []byte("first"), 0o644))
	return Options{Manifest: m, Image: image, Kubectl: strings.NewReader("kubectl"), Platform: p, Members: 1}
}

func create(t *testing.T, w Options) (*Lab, manifests.Manifest) {
	t.Helper()
	l, _, err := Create(t.TempDir(), w, time.Now())
	must(t, err)
	m, err := l.Manifest()
	must(t, err)
	return l, m
}

func TestMachinesOfARoleShareUserDataAndNothingElse(t *testing.T) {
	l, m := create(t, options(t, "roles: {worker: {count: 3}}\nnodes: {worker-1: {role: worker, ip: 192.0.2.7}}", containers))
	if want := []string{"rendezvous", "worker-1", "control-plane-1", "worker-2", "worker-3"}; !slices.Equal(l.Names(), want) {
		t.Fatalf("got %v, want %v", l.Names(), want)
	}
	if got := m.Nodes["worker-1"].IP; got != l.Nodes[0].Address {
		t.Errorf("the named node is to have %s, and gets %s", got, l.Nodes[0].Address)
	}
	var specs []Spec
	for _, node := range l.Nodes {
		spec, err := l.Spec(node)
		must(t, err)
		for _, other := range specs {
			if spec.Address == other.Address || spec.UUID == other.UUID || bytes.Equal(spec.MAC, other.MAC) {
				t.Errorf("%s and %s look alike", spec.Name, other.Name)
			}
			if same := bytes.Equal(spec.UserData, other.UserData); same != (other.Name == "worker-2") {
				t.Errorf("%s and %s have the same user-data: %t", spec.Name, other.Name, same)
			}
		}
		specs = append(specs, spec)
	}
}

func TestLabLeavesTheRealClusterAlone(t *testing.T) {
	w := options(t, `rendezvous: {urls: ["https://192.0.2.1:7443"], pin: "sha256:`+strings.Repeat("a", 64)+`", admission: {approval: manual}}
cluster: {node: {kubelet: {config: {maxPods: 50}}}, scheduler: {args: {v: "2"}}}
nodes: {cp: {role: control-plane, ip: 192.0.2.7}}`, containers)
	w.Members = 3
	before, _ := json.Marshal(w.Manifest)
	l, m := create(t, w)
	if after, _ := json.Marshal(w.Manifest); !bytes.Equal(before, after) {
		t.Errorf("the user's manifest became %s", after)
	}
	if entries, _ := os.ReadDir(filepath.Dir(l.Dir)); len(entries) != 1 {
		t.Errorf("the state folder holds %v", entries)
	}
	if !reflect.DeepEqual(m.Image, w.Manifest.Image) || string(m.Cluster.Node.Kubelet.Config["maxPods"]) != "50" {
		t.Errorf("the user's settings are lost: %+v", m)
	}
	if r := m.Rendezvous; r.Pin != "" || len(r.URLs) != 3 || r.URLs[2] != "https://198.18.0.1:7445" || r.Admission.Approval == w.Manifest.Rendezvous.Admission.Approval {
		t.Errorf("the lab's rendezvous is %+v", r)
	}

	// A later build replaces its output.
	must(t, os.Remove(w.Image))
	if text, _ := os.ReadFile(l.ImagePath()); string(text) != "first" {
		t.Errorf("the lab's image is %q", text)
	}
}

// The rendezvous compares JSON, so another order of keys, or null for [], would count as a change.
func TestAnUnchangedManifestIsWhatTheLabServes(t *testing.T) {
	for _, platform := range []Platform{containers, {Driver: VM}} {
		w := options(t, "cluster: {node: {kubelet: {config: {maxPods: 50}}}}", platform)
		l, stored := create(t, w)
		served, err := l.Served(w.Manifest)
		must(t, err)
		want, _ := json.Marshal(stored)
		if got, _ := json.Marshal(served); !bytes.Equal(got, want) {
			t.Errorf("%s:\n got %s\nwant %s", platform.Driver, got, want)
		}
	}
}

func TestALabWithAMistakeInItsManifestOpens(t *testing.T) {
	w := options(t, "", containers)
	w.Manifest.Cluster.FeatureGates = map[string]bool{"Gone": true}
	l, _ := create(t, w)
	if m, err := l.Manifest(); err != nil || len(m.Mistakes()) != 1 {
		t.Errorf("got %v, and the mistakes %v", err, m.Mistakes())
	}
}

func TestOverrides(t *testing.T) {
	const balancing = "image: {addons: [load-balancer]}\ncluster: {addons: {load-balancer: {addresses: ["
	for _, c := range []struct {
		name, manifest string
		platform       Platform
		has, lacks     string
	}{
		{"cgroup v1", "", containers, `"SystemdCgroup":false`, "leader-elect"},
		{"cgroup v2", "", Platform{Driver: Container}, `"maxPerCore":0`, "cgroupfs"},
		{"KVM", "", Platform{Driver: VM, KVM: true}, "127.0.0.1", "leader-elect"},
		{"emulation", "", Platform{Driver: VM}, `"leader-elect-lease-duration":"120s"`, "SystemVerification"},
		{"emulated probes", "", Platform{Driver: VM}, `"livenessProbe":{"failureThreshold":360,"periodSeconds":60},"name":"kube-apiserver"`, "SystemVerification"},
		{"no IPVS", "cluster: {kubeProxy: {mode: ipvs}}", containers, `"mode":"nftables"`, "ipvs"},
		{"no kube-proxy", "cluster: {kubeProxy: {mode: none}}", containers, `"mode":"none"`, "conntrack"},
		{"all checks ignored", "cluster: {node: {kubeadm: {ignorePreflightErrors: [all]}}}", containers, `["all"]`, "NumCPU"},
		{"virtual IP", "image: {layers: [vip]}\ncluster: {endpoint: {mode: vip, address: 192.0.2.9}}", containers, `"address":"198.18.0.5"`, "192.0.2.9"},
		{"outside balancer", "cluster: {endpoint: {mode: external, address: 'lb.example.com:443'}}", containers, `"address":"198.18.0.1"`, "example.com"},
		{"load balancer", balancing + "192.0.2.200-192.0.2.220]}}}", containers, `"addresses":["198.18.0.211-198.18.0.254"]`, "192.0.2.200"},
		{"load balancer with the lab's addresses", balancing + "198.18.0.230]}}}", containers, `"addresses":["198.18.0.230"]`, "198.18.0.211"},
		{"pods in the lab's range", "cluster: {network: {pods: 198.18.0.0/16}}", containers, "https://192.168.249.1:7443", "198.18.0.1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, m := create(t, options(t, c.manifest, c.platform))
			if text, _ := json.Marshal(m); !strings.Contains(string(text), c.has) || strings.Contains(string(text), c.lacks) {
				t.Errorf("want %s and no %s in %s", c.has, c.lacks, text)
			}
			if mistakes := m.Mistakes(); mistakes != nil {
				t.Errorf("the lab adds %v", mistakes)
			}
		})
	}
}

func TestRefusalsLeaveNothing(t *testing.T) {
	for manifest, want := range map[string]string{
		"cluster: {network: {pods: 10.0.0.0/12}}\nroles: {worker: {count: 200}}": "at most 200 machines",
		"nodes: {rendezvous: {role: worker}}":                                    "another name",
	} {
		dir := t.TempDir()
		_, _, err := Create(dir, options(t, manifest, containers), time.Now())
		if entries, _ := os.ReadDir(dir); !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), want) || len(entries) > 0 {
			t.Errorf("%s: %v, leaving %v", manifest, err, entries)
		}
	}
}

func TestFind(t *testing.T) {
	if _, err := Find(t.TempDir()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("no lab: %v", err)
	}
	l, _ := create(t, options(t, "", containers))
	for record, want := range map[string]string{`{"version": 2, "nodes": 1}`: "has format 2", `{"version": 1}`: "damaged", "{": "damaged", "": "is not a lab"} {
		must(t, os.WriteFile(l.Path(recordFile), []byte(record), 0o600))
		if record == "" {
			must(t, os.Remove(l.Path(recordFile)))
		}
		// None may pass for a missing lab, or commands would turn to the real cluster.
		if _, err := Find(filepath.Dir(l.Dir)); err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", record, err)
		}
	}
}
