package importer

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/kiln/kiln/manifests"
)

const members = "kubernetes::etcd_initial_cluster: "

// TestWhatIsLeftOutIsNamed has links as files that begin with ->, and what must not be there after !.
func TestWhatIsLeftOutIsNamed(t *testing.T) {
	const hierarchy = "version: 5\nhierarchy: [{name: private, path: private.yaml}, {name: vault, datadir: vault, path: a.yaml}, {name: common, path: common.yaml}]"
	for name, c := range map[string]struct {
		installer string
		files     map[string]string
		want      []string
	}{
		"a key that cannot be resolved takes its other variables along": {
			"kubespray",
			map[string]string{"in": onePlane, "group_vars/all.yml": `{kube_oidc_auth: true, kube_oidc_url: "https://{{ site }}", kube_oidc_client_id: k, kube_oidc_groups_claim: g}`},
			[]string{"kube_oidc_client_id unsupported [] is left out with kube_oidc_auth", "kube_oidc_groups_claim unsupported", " 0 mapped"},
		},
		"and so does one that is refused": {
			"kubespray",
			map[string]string{"in": onePlane, "group_vars/all.yml": `{kube_oidc_auth: true, kube_oidc_url: "http://id", kube_oidc_client_id: k}`},
			[]string{"kube_oidc_client_id unsupported", " 0 mapped"},
		},
		"what Kubernetes lacks": {
			"kubespray",
			map[string]string{"in": onePlane, "group_vars/all.yml": `{kube_feature_gates: [Gone=true, ContextualLogging=true], kubelet_config_extra_args: {maxpods: 5, podPidsLimit: 9},
				kube_kubeadm_scheduler_extra_args: {nonsense: 1, profiling: false}}`},
			[]string{"ContextualLogging: true", "podPidsLimit: 9", "profiling:", "!Gone: true", "!maxpods: 5", `did you mean "maxPods"`, "kube-scheduler has no such flag"},
		},
		"what a later patch release may have": {
			"kubespray",
			map[string]string{"in": onePlane, "group_vars/all.yml": `{kube_version: 1.36.99, kube_feature_gates: [Later=true]}`},
			[]string{"Later: true", "Warnings:\n  the imported manifest:", "so it is passed on"},
		},
		"MetalLB's pools": {
			"kubespray",
			map[string]string{"in": onePlane, "group_vars/all.yml": `{metallb_enabled: true, kube_proxy_strict_arp: true, metallb_config: {layer2: [a, b], address_pools: {
				a: {ip_range: [198.51.100.0/28, 198.51.100.50-198.51.100.99]}, b: {ip_range: [203.0.113.0/28], auto_assign: false}, c: {ip_range: [203.0.113.64/28]}}}}`},
			[]string{"addons: [load-balancer]", "198.51.100.0/28", "198.51.100.50-198.51.100.99", "!203.0.113", "metallb_enabled mapped", "the pool b is only for", "the pool c is not listed"},
		},
		"MetalLB's one range": {
			"kubespray",
			map[string]string{"in": onePlane, "group_vars/all.yml": `{metallb_enabled: true, metallb_protocol: layer2, metallb_ip_range: [198.51.100.0/28]}`},
			[]string{"addons: [load-balancer]", "198.51.100.0/28", "metallb_enabled mapped", "metallb_ip_range mapped", "metallb_protocol default"},
		},
		"MetalLB with BGP": {
			"kubespray",
			map[string]string{"in": onePlane, "group_vars/all.yml": `{metallb_enabled: true, metallb_protocol: bgp, metallb_ip_range: [198.51.100.0/28]}`},
			[]string{"!addons: [load-balancer]", "!198.51.100", "metallb_enabled unsupported", "announces only on layer 2"},
		},
		"MetalLB with addresses that are refused": {
			"kubespray",
			map[string]string{"in": onePlane, "group_vars/all.yml": `{metallb_enabled: true, metallb_ip_range: [10.233.0.0/28]}`},
			[]string{"metallb_ip_range unsupported", "cluster.network.services"},
		},
		"IPv6 members": {
			"puppet",
			map[string]string{"in": members + "a=https://[2001:db8::1]:2380"},
			[]string{"in:1:1: the address 2001:db8::1 of a is left out", "etcd_initial_cluster unsupported [nodes]"},
		},
		"members by name": {"puppet", map[string]string{"in": members + "a=https://a.example:2380"}, []string{"in:1:1: a is given by a name"}},
		"Hiera's missing levels": {
			"puppet",
			map[string]string{"in/hiera.yaml": hierarchy, "in/data/common.yaml": members + "a=https://192.0.2.1:2380", "in/data/private.yaml": "->/nowhere", "in/vault": "->vault"},
			[]string{"ip: 192.0.2.1", "private.yaml: is a link that leads nowhere", "the level vault is skipped"},
		},
		"Ansible's broken links": {
			"kubespray",
			map[string]string{"in/hosts": onePlane, "in/more": "->gone", "in/group_vars/all/vault.yml": "->gone", "in/host_vars/a.yml": "->a.yml"},
			[]string{"in/more: is a link", "all/vault.yml: is a link", "host_vars/a.yml: is a link"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			enter(t, c.files)
			for path, text := range c.files {
				if target, ok := strings.CutPrefix(text, "->"); ok {
					must(t, errors.Join(os.Remove(path), os.Symlink(target, path)))
				}
			}
			got := whole(t, Input{Installer: c.installer, Paths: []string{"in"}})
			for _, want := range c.want {
				if text, absent := strings.CutPrefix(want, "!"); strings.Contains(got, text) == absent {
					t.Errorf("want %q in\n%s", want, got)
				}
			}
		})
	}
}

func TestDamagedMembersAreRefused(t *testing.T) {
	for _, text := range []string{"a=https://2001:2380", "a=https://192.0.2:2380", "a=https://2001:db8::1:2380", "a=https://:2380", "a=https://192.0.2.1:2380,b"} {
		enter(t, map[string]string{"in": members + text})
		_, err := Import(Input{Installer: "puppet", Paths: []string{"in"}})
		if !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), "in:1:1: kubernetes::etcd_initial_cluster: ") {
			t.Errorf("%s gave %v", text, err)
		}
	}
}
