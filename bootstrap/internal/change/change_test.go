package change

import (
	"encoding"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

func parse(t *testing.T, body string) manifests.Manifest {
	t.Helper()
	m, err := manifests.Parse("cluster.yaml", []byte("apiVersion: kiln/v1\nname: demo\n"+body), nil)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// leaves lists the manifest's keys, with * for a name.
func leaves(t reflect.Type, path []string) (all [][]string) {
	switch {
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
	case t.Kind() == reflect.Map && t.Elem().Kind() == reflect.Struct:
		return leaves(t.Elem(), append(slices.Clip(path), "*"))
	case t.Kind() == reflect.Struct:
		for _, f := range reflect.VisibleFields(t) {
			if key, _, _ := strings.Cut(f.Tag.Get("json"), ","); key != "" && f.Tag.Get("manifest") != "-" {
				all = append(all, leaves(f.Type, append(slices.Clip(path), key))...)
			}
		}
		return all
	}
	return [][]string{path}
}

func TestEveryKeyIsClassified(t *testing.T) {
	used := map[string]bool{}
	for _, path := range leaves(reflect.TypeFor[manifests.Manifest](), nil) {
		r, found := ruleFor(path)
		if used[r.key] = true; !found {
			t.Errorf("%s has no rule: say in rules.go what changing it does to a running cluster", strings.Join(path, "."))
		}
	}
	page, err := os.ReadFile("../../../docs/reference/changes.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range rules {
		// The others name one flag, or one key of a configuration.
		path := r.path()
		if !used[r.key] && !used[strings.Join(path[:len(path)-1], ".")] {
			t.Errorf("the rule for %s has no key", r.key)
		}
		if name := path[len(path)-1]; r.effect != Image && !strings.Contains(string(page), name+"`") {
			t.Errorf("docs/reference/changes.md does not say what %s does", r.key)
		}
	}
}

const machines = "roles: {control-plane: {count: 1}, worker: {count: 1}}\n"

func desired(t *testing.T, m manifests.Manifest, role string) protocol.DesiredState {
	t.Helper()
	machine, err := m.ForRole(role)
	if err != nil {
		t.Fatal(err)
	}
	return protocol.DesiredState{Cluster: m.Cluster, Machine: machine, Secrets: m.Secrets, Parts: Digests(m, machine, role == "control-plane")}
}

func TestWhatAKeyTouches(t *testing.T) {
	const programs = "kubelet kube-apiserver kube-controller-manager kube-scheduler"
	old := parse(t, machines)
	for _, c := range []struct{ body, key, plane, worker, shared string }{
		{"apiServer: {args: {profiling: ''}}", "apiServer.args.profiling", "kube-apiserver", "", "kubeadm"},
		{"apiServer: {certSANs: [a.example]}", "apiServer.certSANs", "certificate", "", "kubeadm"},
		{"apiServer: {podSecurity: {warn: baseline}}", "apiServer.podSecurity.warn", "kube-apiserver", "", "kubeadm"},
		{"etcd: {args: {snapshot-count: 5}}", "etcd.args.snapshot-count", "etcd", "", "kubeadm"},
		{"featureGates: {AllBeta: false}", "featureGates.AllBeta", programs, "kubelet", "kubeadm kube-proxy"},
		{"certificateLife: 24h", "certificateLife", "kube-controller-manager", "", "kubeadm"},
		{"kubeProxy: {mode: iptables}", "kubeProxy.mode", "", "", "kube-proxy"},
		{"dns: {upstreams: [192.0.2.1]}", "dns.upstreams", "", "", "corefile"},
		{"proxy: {http: 'http://p.example'}", "proxy.http", "containerd kubelet", "containerd kubelet", ""},
		{"registries: {a.example: {blocked: true}}", "registries.a.example.blocked", "containerd", "containerd", ""},
		{"node: {kubelet: {config: {evictionHard: null}}}", "node.kubelet.config.evictionHard", "kubelet", "kubelet", ""},
		{"node: {containerd: {defaultRuntime: runc}}", "node.containerd.defaultRuntime", "containerd", "containerd", ""},
		{"node: {containerd: {cgroupDriver: cgroupfs}}", "node.containerd.cgroupDriver", "", "", ""},
		{"node: {network: {timeServers: [192.0.2.1]}}", "node.network.timeServers", "clock", "clock", ""},
		{"node: {labels: {a: b}}", "node.labels.a", "", "", ""},
		{"node: {kubeadm: {patches: {p: {target: etcd, merge: {a: b}}}}}", "node.kubeadm.patches.p", "etcd", "", ""},
		{"node: {kubeadm: {patches: {p: {target: corednsdeployment, merge: {a: b}}}}}", "node.kubeadm.patches.p", "", "", "coredns"},
	} {
		next := parse(t, machines+"cluster: {"+c.body+"}")
		if keys := Keys(old, next); len(keys) == 0 || slices.ContainsFunc(keys, func(k Key) bool { return !strings.HasPrefix(k.Key, "cluster."+c.key) }) {
			t.Errorf("%s: the keys are %v", c.body, keys)
		}
		was, is := desired(t, old, "control-plane"), desired(t, next, "control-plane")
		got := fmt.Sprint(Behind(was.Parts, is.Parts), Behind(desired(t, old, "worker").Parts, desired(t, next, "worker").Parts),
			Behind(SharedDigests(old, was.Machine), SharedDigests(next, is.Machine)))
		if want := fmt.Sprintf("[%s] [%s] [%s]", c.plane, c.worker, c.shared); got != want {
			t.Errorf("%s touches %s, want %s", c.body, got, want)
		}
		held := Hold(was, is)
		if runs := Digests(manifests.Manifest{Cluster: held.Cluster}, held.Machine, true); !maps.Equal(runs, was.Parts) || !maps.Equal(held.Parts, runs) || held.Machine.Containerd.CgroupDriver != "" {
			t.Errorf("%s reaches %v without a step", c.body, Behind(was.Parts, runs))
		}
	}
}

// Nodes that differ in it cannot talk, so it must not wait for each machine's step.
func TestEncryptionOvertakesARollout(t *testing.T) {
	old, next := parse(t, machines), parse(t, machines+"cluster: {logLevel: 2, network: {encryption: wireguard}}")
	if held := Hold(desired(t, old, "worker"), desired(t, next, "worker")).Cluster; !held.Network.Encrypted() || held.LogLevel != 0 {
		t.Errorf("it runs %+v at level %d", held.Network, held.LogLevel)
	}
}

// A digest that changed between releases would give every machine a step.
func TestDigestsLast(t *testing.T) {
	parts := desired(t, parse(t, machines+"cluster: {logLevel: 2}"), "worker").Parts
	if got, want := fmt.Sprint(parts), "map[clock:44136fa355b3678a1146 containerd:44136fa355b3678a1146 kubelet:13772a685b46ed3c3e7a resolver:44136fa355b3678a1146]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestSecretsCountByValue(t *testing.T) {
	with := func(variable, value string) manifests.Manifest {
		m := parse(t, machines+"cluster: {proxy: {http: 'http://p.example', username: u, password: {env: "+variable+"}}, registries: {r.example: {username: u, password: {env: LOGIN}}}}")
		m.Secrets = manifests.SecretValues{"env:" + variable: []byte(value), "env:LOGIN": []byte(value)}
		return m
	}
	old := with("A", "hunter2")
	if keys := Keys(old, with("B", "hunter2")); len(keys) > 0 {
		t.Errorf("another variable with the same value changes %v", keys)
	}
	next := with("A", "hunter3")
	if keys := Keys(old, next); len(keys) != 2 || keys[0].Key != "cluster.proxy.password" || keys[1].Key != "cluster.registries.r.example.password" {
		t.Errorf("new values change %v", keys)
	}
	held := Hold(desired(t, old, "worker"), desired(t, next, "worker")).Secrets
	if got := string(held["env:A"]) + string(held["env:LOGIN"]); got != "hunter2hunter3" {
		t.Errorf("before its step, a node has %s for the proxy and the registry", got)
	}
}
