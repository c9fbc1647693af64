package manifests

import (
	"strings"
	"testing"
)

// TestOneMistakeOneMessage reads pairs of a manifest's body and part of its only message.
func TestOneMistakeOneMessage(t *testing.T) {
	fill := strings.NewReplacer("SSHKEY", testKey, "SUM", strings.Repeat("ab", 32), "LONG", strings.Repeat("a", 1025), "ISSUERS", strings.Repeat("{},", 65))
	for block := range strings.SplitSeq(strings.TrimSpace(readFile(t, "testdata/mistakes.txt")+"\n"+readFile(t, "testdata/setting-mistakes.txt")), "\n\n") {
		body, want, ok := strings.Cut(block, "\n=> ")
		if !ok {
			t.Fatalf("no => in %q", block)
		}
		wantOne(t, head+fill.Replace(body), want)
	}
}

func TestEdgesOfWhatIsValid(t *testing.T) {
	for _, body := range []string{
		"cluster: {network: {services: 10.96.0.0/12, pods: 10.244.0.0/28, nodePrefix: 28}}",
		"cluster: {network: {services: 10.96.0.0/28, pods: 100.0.0.0/8}}",
		"roles: {worker: {count: 63}}",
		"roles: {worker: {count: 63}, etcd: {count: 3}}",
		"roles: {lb: {count: 2}}\nimage: {layers: [lb]}\ncluster: {endpoint: {mode: lb, publicName: 'API.example.com:443'}}",
		"image: {layers: [vip]}\ncluster: {endpoint: {mode: vip, address: 192.0.2.100}}",
		"cluster: {endpoint: {mode: external, address: 192.0.2.5}}\nnodes: {a: {ip: 192.0.2.5}}",
		"rendezvous: {urls: ['https://127.0.0.1:7443/', 'https://[2001:db8::1]:7443', https://kiln.example.com]}",
		"nodes: {" + strings.Repeat("a", 63) + ": , 1: , a.b-c.d: }",
		"image: {debian: {mirror: snapshot, securityMirror: 'file:///srv/my mirror'}}",
		`image: {debian: {sources: [{name: a, url: "file:///a", suite: /, key: "-----BEGIN PGP PUBLIC KEY BLOCK-----\n-----END PGP PUBLIC KEY BLOCK-----"}]}}`,
		"image: {kernel: {args: [kiln.install.disk=S1, kiln.install.wipe=yes]}}",
		"cluster: {node: {kubelet: {args: {node-labels: 'topology.kubernetes.io/zone=a,x.node.kubernetes.io/a=b,notk8s.io/a=b'}}}}",
		"cluster: {node: {containerd: {config: {plugins: {io.containerd.cri.v1.runtime: {cni: {bin_dir: /opt/bin, bin_dirs: []}}}}}}}",
		"cluster: {node: {userData: {cloudInit: {users: [default, app, root], write_files: [{path: /etc/a, owner: app, defer: true}, {path: /etc/b, owner: 'root:adm', permissions: '0o600'}]}}}}",
		`cluster: {node: {userData: {cloudInit: {write_files: [{path: /etc/a, encoding: Base64, content: "aGVs\nbG8=\n"}, {path: /etc/b, encoding: gzip+base64, content: H4sIAAAAAAAAAwMAAAAAAAAAAAA=}]}}}}`,
		"cluster: {node: {userData: {ignition: {storage: {directories: [{path: /opt}]}}}}}",
		"image: {disk: {size: 9GiB}, kubernetes: 1.34.0}",
		"cluster: {node: {taints: ['a=:NoSchedule'], labels: {node-role.kubernetes.io/gpu: }}}",
	} {
		mustParse(t, head+body)
	}
}

func TestSecretsAreNotRepeated(t *testing.T) {
	for _, body := range []string{
		"cluster: {node: {sshKeys: ['-----BEGIN OPENSSH PRIVATE KEY----- hunter2']}}",
		"image: {caCertificates: ['-----BEGIN PRIVATE KEY----- hunter2']}",
		"image: {debian: {mirror: 'ftp://me:hunter2@example.com'}}",
		"cluster: {node: {kubelet: {config: {staticPodURLHeader: {Authorization: hunter2}}}}}",
		"rendezvous: {urls: ['https://me:hunter2@example.com']}",
	} {
		if _, err := Parse("c.yaml", []byte(head+body), nil); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", body, err)
		}
	}
}

func TestReplacements(t *testing.T) {
	img := mustParse(t, readFile(t, "testdata/full.yaml")).Image
	containerd := img.Components["containerd"]
	wantJSON(t, containerd.Version, `"2.3.7"`)
	wantJSON(t, containerd.For("amd64"), `{"url":"https://files.example.com/containerd.tar.gz","sha256":"`+strings.Repeat("ab", 32)+`"}`)
	wantJSON(t, containerd.For("arm64"), `{"oci":"registry.example.com/containerd:2.3.7"}`)
	wantJSON(t, img.Components["etcd"].For("amd64"), `{}`)
	wantJSON(t, img.Debian.Sources[0].Components, `["main"]`)
	for i, want := range []LayerKind{LayerBuiltin, LayerFolder, LayerFolder, LayerFolder, LayerOCI} {
		if got := KindOfLayer(img.Layers[i]); got != want {
			t.Errorf("%s is of kind %d, want %d", img.Layers[i], got, want)
		}
	}
}

func TestHostAndPort(t *testing.T) {
	for text, want := range map[string][2]string{
		"a.example": {"a.example", "a.example:1"}, "a.example:2": {"a.example", "a.example:2"},
		"fd00::1": {"fd00::1", "[fd00::1]:1"}, "[fd00::1]": {"fd00::1", "[fd00::1]:1"}, "[fd00::1]:2": {"fd00::1", "[fd00::1]:2"},
	} {
		if got := [2]string{HostOf(text), WithPort(text, 1)}; got != want {
			t.Errorf("%s gives %q", text, got)
		}
	}
}
