package manifests

import (
	"fmt"
	"testing"
)

const layered = head + `
cluster:
  node:
    sshKeys: ["` + testKey + `\n"]
    labels: {a: all, b: all, c: all}
    taints: ["t=all:NoSchedule", "t:NoExecute"]
    kubelet: {args: {v: 1}, config: {maxPods: 50, evictionHard: {x: 1%, y: 1%}, clusterDNS: [a]}}
roles:
  worker:
    count: 2
    sshKeys: [` + testKey + `]
    labels: {b: role, c: role}
    kubelet: {config: {evictionHard: {y: 2%}, clusterDNS: [b]}}
nodes:
  w1.example.com:
    ip: 192.0.2.5
    labels: {c: node}
    taints: ["t=node:NoSchedule"]
    kubelet: {args: {v: 3}}
`

func TestNarrowerSettingsWin(t *testing.T) {
	m := mustParse(t, layered)
	before := string(mustJSON(m))
	node, err := m.ForNode("w1.example.com")
	if err != nil {
		t.Fatal(err)
	}
	wantJSON(t, node, `{"name":"w1.example.com","role":"worker","ip":"192.0.2.5","runs":["worker"],"sshKeys":["`+testKey+`"],`+
		`"labels":{"a":"all","b":"role","c":"node"},"taints":["t=node:NoSchedule","t:NoExecute"],`+
		`"kubelet":{"args":{"v":"3"},"config":{"clusterDNS":["b"],"evictionHard":{"x":"1%","y":"2%"},"maxPods":50}}}`)

	node.Labels["a"], node.Runs[0], node.Taints[0], node.Kubelet.Config["maxPods"] = "x", LB, "x", nil
	wantJSON(t, m, before)
}

func TestOverridesWinOnEveryMachineTheyCover(t *testing.T) {
	for _, c := range []struct {
		sets []string
		want string
	}{
		{[]string{"cluster.node.labels.c=set"}, `{"a":"all","b":"role","c":"set"}`},
		{[]string{"roles.worker.labels.c=set"}, `{"a":"all","b":"role","c":"set"}`},
		{[]string{"roles.etcd.labels.c=set"}, `{"a":"all","b":"role","c":"node"}`},
		{[]string{"cluster.node.labels={b: set}"}, `{"b":"set","c":"node"}`},
		{[]string{"nodes.w1.example.com.labels.c=one", "cluster.node.labels.c=all"}, `{"a":"all","b":"role","c":"one"}`},
		{[]string{"cluster.node.labels.example.com/d=no"}, `{"a":"all","b":"role","c":"node","example.com/d":"no"}`},
	} {
		node, _ := mustParse(t, layered, c.sets...).ForNode("w1.example.com")
		wantJSON(t, node.Labels, c.want)
	}
}

func TestOverridePaths(t *testing.T) {
	m := mustParse(t, head+"image: {packages: [aa, bb]}",
		"name=x", "name=y", "image.sysctl.vm.max_map_count=010", "image.packages[1]=cc", "image.packages[2]=dd", "image.modules=[a, b]",
		"nodes.new.example.com.ip=192.0.2.9", `nodes.a\.ip.role=etcd`, "nodes.whole.entry={}", "cluster.apiServer.args.vmodule=a=b,[c]",
		`cluster.node.containerd.config.plugins.io\.x.on=true`, "cluster.node.containerd.config.n=[1]", "cluster.node.containerd.config.n[1]=2")
	wantJSON(t, m.Name, `"y"`)
	wantJSON(t, m.Image.Sysctl, `{"vm.max_map_count":"010"}`)
	wantJSON(t, append(m.Image.Packages, m.Image.Modules...), `["aa","cc","dd","a","b"]`)
	wantJSON(t, sortedKeys(m.Nodes), `["a.ip","new.example.com","whole.entry"]`)
	wantJSON(t, m.Cluster.APIServer.Args, `{"vmodule":"a=b,[c]"}`)
	wantJSON(t, m.Cluster.Node.Containerd.Config, `{"n":[1,2],"plugins":{"io.x":{"on":true}}}`)
}

func TestBadOverrides(t *testing.T) {
	for set, want := range map[string]string{
		"name":                   "is not path=value",
		"=x":                     "is not path=value",
		".=x":                    "is not path=value",
		"name=\xff":              "UTF-8",
		"name.first=x":           `name takes one value and has no "first"`,
		"imag.source=go":         `--set imag.source: imag: unknown key; did you mean "image"?`,
		"roles.worker.cuont=2":   `did you mean "count"`,
		"roles.worker.count=two": `--set roles.worker.count: "two" is not a whole number`,
		"image.packages=tcpdump": "takes a list",
		"image.packages=[a":      "not valid YAML",
		"image.packages[1]=aa":   "is a list of 0",
		"image.packages.x=aa":    "is a list of 0",
		"apiVersion=kiln/v9":     "this release reads",
	} {
		wantOne(t, head, want, set)
	}
}

func TestMachines(t *testing.T) {
	m := mustParse(t, head+`
roles:
  app: {runs: [worker], count: 2}
  control-plane: {count: 3}
  spare: {runs: [worker]}
nodes:
  a1: {role: app}
  z1: {role: control-plane}
  z2: {runs: [worker, control-plane]}
`)
	var got []string
	for _, machine := range m.Machines() {
		got = append(got, fmt.Sprint(machine.Name, "/", machine.Role, machine.Runs, len(machine.Taints)))
	}
	wantJSON(t, got, `["z1/control-plane[control-plane] 1","z2/control-plane[worker control-plane] 0","a1/app[worker] 0",`+
		`"/control-plane[control-plane] 1","/app[worker] 0"]`)
}

func TestWhoRunsEtcd(t *testing.T) {
	for text, want := range map[string]string{
		"":                                      "1 true",
		"roles: {control-plane: {}}":            "1 true",
		"roles: {etcd: {count: 0}}":             "1 true",
		"roles: {all: {runs: [control-plane]}}": "1 true",
		"roles: {all: {runs: [control-plane, worker], count: 3}}":                             "3 true",
		"roles: {control-plane: {count: 3, runs: [control-plane, etcd]}}":                     "3 true",
		"roles: {control-plane: {count: 2}, etcd: {count: 3}}":                                "2 false",
		"roles: {control-plane: {count: 2, runs: [control-plane, etcd]}, etcd: {count: 1}}":   "2 false",
		"roles: {control-plane: {count: 2}}\nnodes: {a: {runs: [control-plane, etcd]}}":       "2 false",
		"nodes: {a: {runs: [control-plane]}, b: {role: worker, runs: [worker, etcd]}, c: {}}": "1 false",
	} {
		m := mustParse(t, head+text)
		if got := fmt.Sprint(m.Count(ControlPlane), m.StackedEtcd()); got != want {
			t.Errorf("%s: control planes and stacked = %s, want %s", text, got, want)
		}
	}
}
