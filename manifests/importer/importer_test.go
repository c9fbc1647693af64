package importer

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/manifests/importer/internal/jinja"
	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

var update = flag.Bool("update", false, "rewrite testdata/*.want")

var fixtures = map[string]string{"kubespray": "kubespray", "openshift": "openshift.yml", "puppet": "puppet"}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// whole is all that a report says.
func whole(t testing.TB, in Input) string {
	t.Helper()
	r, err := Import(in)
	must(t, err)
	_, err = manifests.Parse("cluster.yaml", []byte(r.Manifest), nil)
	must(t, err)
	data, err := json.Marshal(r)
	must(t, err)
	if all := strings.ToLower(string(data) + r.Summary()); strings.Contains(all, "hunter2") || strings.Contains(all, vars.Withheld) {
		t.Errorf("a secret is in %s", data)
	}
	tree, err := manifests.ParseTree("cluster.yaml", r.Manifest)
	must(t, err)
	text := r.Manifest + "---\n" + r.Summary() + "---\n"
	for _, v := range r.Variables {
		if v.Status == Mapped && (len(v.Keys) == 0 || slices.ContainsFunc(v.Keys, func(key string) bool { return !has(tree, strings.Split(key, ".")) })) {
			t.Errorf("%s is mapped to %v, which is not all in\n%s", v.Name, v.Keys, r.Manifest)
		}
		text += strings.TrimSpace(fmt.Sprintf("%s:%d %s %s %v %s", filepath.Base(v.File), v.Line, v.Name, v.Status, v.Keys, v.Note)) + "\n"
	}
	stock, err := manifests.Parse("", []byte("{apiVersion: kiln/v1, name: a}"), nil)
	must(t, err)
	return strings.ReplaceAll(text, stock.Image.Kubernetes, "DEFAULT")
}

// has reports whether a path, in which * is any key, is in the tree.
func has(tree manifests.Tree, path []string) bool {
	return len(path) == 0 || slices.ContainsFunc(tree.Children, func(child manifests.Tree) bool {
		n := strings.Count(child.Key, ".") + 1
		return path[0] == "*" && has(child, path[1:]) || n <= len(path) && child.Key == strings.Join(path[:n], ".") && has(child, path[n:])
	})
}

func TestFixtures(t *testing.T) {
	t.Chdir("testdata")
	for installer, path := range fixtures {
		got := whole(t, Input{Installer: installer, Paths: []string{path}})
		if *update {
			must(t, os.WriteFile(installer+".want", []byte(got), 0o666))
		}
		if want, _ := os.ReadFile(installer + ".want"); got != string(want) {
			t.Errorf("%s differs from %[1]s.want; see how with -update and git diff", installer)
		}
	}
}

func TestHowAFileIsSavedChangesNothing(t *testing.T) {
	source, err := filepath.Abs("testdata")
	must(t, err)
	for name, save := range map[string]func(path, text string) string{
		"CRLF and a mark": func(_, text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
		"trailing spaces": func(_, text string) string { return strings.TrimSpace(strings.ReplaceAll(text, "\n", "  \n")) },
		"tabs": func(path, text string) string {
			if filepath.Ext(path) == ".ini" {
				return strings.NewReplacer(" ip", "\tip", "\n", "\t\n\t").Replace(text)
			}
			return strings.ReplaceAll(text, ": ", ":\t")
		},
		"UTF-16": func(_, text string) string {
			data, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+text)))
			return string(data)
		},
	} {
		t.Run(name, func(t *testing.T) {
			files := map[string]string{}
			must(t, fs.WalkDir(os.DirFS(source), ".", func(path string, _ fs.DirEntry, err error) error {
				if data, err := os.ReadFile(filepath.Join(source, path)); err == nil {
					files[path] = save(path, string(data))
				}
				return err
			}))
			enter(t, files)
			for installer, path := range fixtures {
				want, _ := os.ReadFile(filepath.Join(source, installer+".want"))
				if got := whole(t, Input{Installer: installer, Paths: []string{path}}); got != string(want) {
					t.Errorf("%s gives\n%s", installer, got)
				}
			}
		})
	}
}

// enter makes a folder of these files the current one.
func enter(t testing.TB, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, text := range files {
		must(t, errors.Join(os.MkdirAll(filepath.Dir(name), 0o777), os.WriteFile(name, []byte(text), 0o666)))
	}
}

const onePlane = "[kube_control_plane]\na\n"

func TestWhatIsRefused(t *testing.T) {
	aliases := "all:\n vars:\n  a0: &a0 [x, x]\n"
	for i := range 25 {
		aliases += fmt.Sprintf("  a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for _, c := range [][2]string{
		{"[kube_control_plane]\n# a\n", "hosts:1:1: the inventory has no hosts"},
		{"[web]\na\n", "hosts:1:1: no host is in the group kube_control_plane"},
		{onePlane + "b\n", "even number of etcd members"},
		{"[kube_control_plane]\na ip=10.0.0.09\n", "hosts:2:1: ip (as nodes.a.ip): \"10.0.0.09\" is not an IP address"},
		{"[kube_control_plane]\na ip=10.0.0.9\n[kube_node]\nb ansible_host=10.0.0.9\n", "hosts:4:1: ansible_host (as nodes.b.ip): 10.0.0.9 is also"},
		{onePlane + "[kube_node]\nA\n", "hosts:4:1: a and A would both be"},
		{onePlane + "[all:vars]\nkube_pods_subnet=10.233.0.0/16\n", "hosts:4:1: kube_pods_subnet (as cluster.network.pods): the service range"},
		{onePlane + "[x:children]\nb ip=1\n", "hosts:4:1: [x:children] takes names of groups"},
		{onePlane + "[etcd]\nkube_control_plane\n", "hosts:4:1: kube_control_plane is a group, but here it is listed as a host"},
		{onePlane + "[x:children]\nb1\n", "hosts:4:1: there is no group b1"},
		{onePlane + "[x:children]\ny\n[y:children]\nx\n", "hosts:4:1: the groups form a cycle: x is in y is in x"},
		{onePlane + "b[1:99999999999999999999]\n", "hosts:3:1: the range [1:99999999999999999999] makes more than 10000 hosts"},
		{onePlane + "b[1:999][1:999]\n", "hosts:3:1: these ranges make more"},
		{onePlane + "b password='hunter2\n", "hosts:3:1: a quote is never closed"},
		{onePlane + "b password=x hunter2\n", "hosts:3:1: word 3"},
		{aliases, "with its aliases written out, the limit"},
		{"#!/bin/sh\n", "hosts:1:1: this is a script"},
		{"plugin: aws_ec2\n", "hosts:1:1: this configures an inventory plugin"},
		{"all:\n hosts:\n  - a\n", "hosts:2:2: hosts is a list"},
	} {
		enter(t, map[string]string{"hosts": c[0]})
		_, err := Import(Input{Installer: "kubespray", Paths: []string{"hosts"}})
		if !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), c[1]) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q\ngave %v\nwant %s", c[0], err, c[1])
		}
	}
}

func TestWhatIsImported(t *testing.T) {
	const roles = "version: 5\nhierarchy: [{name: a, paths: ['%{role}.yaml', 'os/%{osfamily}.yaml']}]"
	for _, c := range []struct {
		in    Input
		files map[string]string
		want  []string
	}{
		{
			Input{Installer: "kubespray", Name: "prod", Extra: []string{"@more.yml", "kube_log_level=4 kubernetes_audit=false", `{"ipv6_stack": true}`}},
			map[string]string{"in": onePlane + "[all:vars]\nkubernetes_audit=True\n", "more.yml": "{kube_log_level: 3, kube_version: 1.35.2}"},
			[]string{"name: prod", "logLevel: 4", "kubernetes: 1.35.2", "kubernetes_audit default", "nodePrefix: 120"},
		},
		{
			Input{Installer: "kubespray"},
			map[string]string{"in": onePlane, "group_vars/all/vault": "$ANSIBLE_VAULT;1.1;AES256\n00", "group_vars/all/x": "dns_domain: '{{ v | default(1) }}'", "group_vars/typo.yml": "a: 1"},
			[]string{"all/vault: is encrypted", "dns_domain unsupported [] refers to v, which may be in a file", "has no group typo", "a not-needed [] reaches no machine"},
		},
		{
			Input{Installer: "kubespray", Extra: []string{"dns_domain={{a}} a={{dns_domain}} kube_vip_enabled=true kube_vip_controlplane_enabled=yes kube_vip_address=192.0.2.9"}},
			map[string]string{"in": onePlane + "[calico-rr]\nr\n"},
			[]string{"is defined in a circle", "mode: vip", "layers: [vip]", "role: route-reflector", "route-reflector:NoSchedule"},
		},
		{
			Input{Installer: "kubespray", Extra: []string{`{kube_oidc_auth: true, kube_oidc_url: "https://id.example.com", kube_oidc_client_id: k, kube_oidc_groups_claim: g, loadbalancer_apiserver: {address: 192.0.2.9, port: 8383}}`}},
			map[string]string{"in": "[kube_control_plane]\na ip=192.0.2.1 dns_domain=a\nb ip='{{ ansible_default_ipv4.address }}' dns_domain=b\nc kube_image_repo='r.{{ hostvars[groups.all[0]].dns_domain }}.example'\n"},
			[]string{"groupsClaim: g", `"192.0.2.9:8383"`, "differs between machines", "imageRepository: r.a.example"},
		},
		{
			Input{Installer: "kubespray", Extra: []string{`{kubeadm_patches: {enabled: false, source_dir: "{{ inventory_dir }}"}}`}},
			map[string]string{"in": onePlane}, []string{"kubeadm_patches not-needed"},
		},
		{
			Input{Installer: "kubespray", Extra: []string{`{kubeadm_patches: [{target: etcd, patch: {metadata: {labels: {a: b}}}}], dns_etchosts: "192.0.2.7 git", audit_policy_custom_rules: "- level: None", kubernetes_audit: true}`}},
			map[string]string{"in": onePlane}, []string{"kubeadm_patches mapped", "git: [192.0.2.7]", "level: None"},
		},
		{
			Input{Installer: "kubespray", Extra: []string{`{ntp_enabled: true, ntp_manage_config: true, ntp_servers: [NTP.example.com iburst, 192.0.2.123], kubelet_max_parallel_image_pulls: 3}`}},
			map[string]string{"in": "[kube_control_plane]\n192.0.2.1\n[kube_node]\n192.0.2.2 ip=192.0.2.12\n[etcd]\netcd\n"},
			[]string{
				"timeServers: [ntp.example.com, 192.0.2.123]", "serializeImagePulls: false", "Secrets stay unencrypted",
				"ip-192-0-2-1: {role: control-plane, ip: 192.0.2.1}", "ip-192-0-2-2: {role: worker, ip: 192.0.2.12}", "etcd: {role: etcd}",
			},
		},
		{
			Input{Installer: "puppet"},
			map[string]string{"in": "{kubernetes::proxy_mode: ipvs, kubernetes::node_extra_taints: [{key: a, value: b, effect: NoSchedule}, {key: c, effect: NoExecute}], chrony::servers: {t.example.com: [iburst]}}"},
			[]string{"mode: ipvs", `["a=b:NoSchedule", "c:NoExecute"]`, "timeServers: [t.example.com]"},
		},
		{
			Input{Installer: "kubespray", Extra: []string{"enable_coredns_k8s_external=true"}},
			map[string]string{"in": onePlane + "[ETCD]\na\n"}, []string{"externalZone: k8s_external.local", "in:3:1: the group ETCD gives its hosts no part"},
		},
		{
			Input{Installer: "kubespray", Extra: []string{"kubelet_cgroup_driver=auto"}},
			map[string]string{"in": onePlane}, []string{"kubelet_cgroup_driver unsupported [] is left out"},
		},
		{
			Input{Installer: "kubespray", Extra: []string{"metrics_server_enabled=true local_path_provisioner_enabled=yes local_path_provisioner_claim_root=/opt/claims/"}},
			map[string]string{"in": onePlane},
			[]string{"addons: [metrics-server, local-volumes]", "local-volumes: {default: true, path: /opt/claims}", "metrics-server: {}", "0 not supported"},
		},
		{
			Input{Installer: "openshift"},
			map[string]string{"in": `[masters]
m
[nfs]
Store
[all:vars]
openshift_hosted_metrics_deploy=true
openshift_hosted_registry_storage_kind=nfs
openshift_hosted_registry_storage_host=store
openshift_hosted_registry_storage_nfs_directory=/srv/exports/
openshift_hosted_registry_storage_nfs_options='192.0.2.0/24(rw,no_root_squash)'
openshift_metrics_storage_kind=nfs
openshift_metrics_storage_host=filer.example.com
openshift_metrics_storage_volume_name=Metrics_1
openshift_metrics_storage_volume_size=20G
openshift_logging_storage_kind=dynamic
openshift_hosted_etcd_storage_volume_size=1G
`},
			[]string{
				"metrics-server: {}", "directory: /srv/exports\n", "clients: [192.0.2.0/24]", "options: [rw, no_root_squash]", `size: "5Gi"`,
				"metrics-1:", "path: /exports/Metrics_1", "server: filer.example.com", `size: "20Gi"`,
				"openshift_metrics_storage_kind mapped [cluster.nfs]", "openshift_logging_storage_kind unsupported", "etcd_storage_volume_size not-needed",
			},
		},
		{
			Input{Installer: "openshift", Extra: []string{"openshift_hosted_registry_storage_kind=nfs"}},
			map[string]string{"in": "[masters]\nm\n"}, []string{"needs exactly one machine that runs nfs"},
		},
		{Input{Installer: "openshift"}, map[string]string{"in": "[masters]\nlocalhost\n[nodes]\nlocalhost\n[OSEv3:children]\nnfs\n"}, []string{"in:6:1: there is no section [nfs]", "runs: [control-plane, worker]", "localhost is node"}},
		{
			Input{Installer: "puppet"},
			map[string]string{"in/Debian.yaml": "kubernetes::etcd_initial_cluster: a=https://192.0.2.1:2380", "in/a.yaml": "kubernetes::cgroup_driver: cgroupfs"},
			[]string{"a: {role: control-plane, ip: 192.0.2.1}", "cgroupfs", "lists no workers"},
		},
		{
			Input{Installer: "puppet", Facts: map[string]string{"os.family": "B"}},
			map[string]string{
				"in/hiera.yaml": roles, "in/data/head.yaml": "{kubernetes::controller: true, kubernetes::api_server_count: 3}", "in/data/hand.yaml": "kubernetes::worker: true",
				"in/data/os/A.yaml": "kubernetes::dns_domain: a", "in/data/os/B.yaml": "kubernetes::dns_domain: b",
			},
			[]string{"control-plane: {count: 3}", "worker: {count: 1}", "dnsDomain: b"},
		},
	} {
		enter(t, c.files)
		c.in.Paths = []string{"in"}
		got := whole(t, c.in)
		for _, want := range c.want {
			if !strings.Contains(got, want) {
				t.Errorf("%q is not in\n%s", want, got)
			}
		}
	}
}

func TestTablesAreWellFormed(t *testing.T) {
	stock, err := manifests.Parse("", []byte("{apiVersion: kiln/v1, name: a}"), nil)
	must(t, err)
	for installer := range fixtures {
		table, err := loadTable(installer)
		must(t, err)
		for _, r := range table.Rules {
			verdicts := 0
			for _, text := range []string{r.Key, r.Read, r.Same, r.Unneeded, r.Unsupported} {
				verdicts += min(len(text), 1)
			}
			if text := table.advise(r.Change + r.Unneeded + r.Unsupported); verdicts != 1 || strings.Contains(text, "<") {
				t.Errorf("%s: has %d verdicts, and says %q", r.Vars, verdicts, text)
			}
			for _, target := range append(r.Also, r.target) {
				for _, e := range []string{r.If, r.Needs, target.Value} {
					v := jinja.Parse("{{ " + e + " }}")(func(string) any { return vars.Unknown{} })
					if u, _ := v.(vars.Unknown); e != "" && u.Why != "" {
						t.Errorf("%s: %s %s", r.Vars, e, u.Why)
					}
				}
				key := target.Key
				if target.perNode() {
					key = "nodes.a" + key[len("node"):]
				}
				_, err := manifests.Parse("", []byte("{apiVersion: kiln/v1, name: "+stock.Name+"}"), []string{key + "={}"})
				if converters[target.As] == nil || key != "" && regexp.MustCompile("unknown key|no such").MatchString(fmt.Sprint(err)) {
					t.Errorf("%s: as %q: %v", r.Vars, target.As, err)
				}
			}
		}
	}
}

func BenchmarkFiveThousandHosts(b *testing.B) {
	hosts := "[all:vars]\nkube_pods_subnet=10.32.0.0/11\nnode_labels={'name': '{{ inventory_hostname }}'}\nkubelet_max_pods=60\n"
	for i := range 300 {
		hosts += fmt.Sprintf("calico_setting_%d=1\n", i)
	}
	var lines strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&lines, "node%d ansible_host=172.17.%d.%d ip=172.16.%[2]d.%[3]d\n", i, i/250, i%250+1)
	}
	enter(b, map[string]string{"hosts": hosts + "[kube_control_plane]\nnode[0:2]\n[kube_node]\n" + lines.String()})
	for b.Loop() {
		_, err := Import(Input{Installer: "kubespray", Paths: []string{"hosts"}})
		must(b, err)
	}
}

// FuzzImport drives the readers of INI, YAML and Hiera.
func FuzzImport(f *testing.F) {
	for _, name := range []string{"kubespray/hosts.ini", "openshift.yml", "puppet/data/common.yaml"} {
		data, err := os.ReadFile("testdata/" + name)
		must(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		path := filepath.Join(t.TempDir(), "input")
		must(t, os.WriteFile(path, data, 0o666))
		for installer := range fixtures {
			r, err := Import(Input{Installer: installer, Paths: []string{path}})
			if err == nil {
				_, err = manifests.Parse("", []byte(r.Manifest), nil)
				must(t, err)
			} else if !errors.Is(err, manifests.ErrInput) {
				t.Fatal(err)
			}
		}
	})
}
