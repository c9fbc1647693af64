package containerd

import (
	"testing"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

func TestHostFiles(t *testing.T) {
	files, err := hostFiles("/d", map[string]manifests.Registry{
		"*":              {Blocked: true},
		"docker.io":      {Mirrors: []string{"https://z.example/hub", "http://a.example:5000"}, MirrorsOnly: true},
		"quay.io":        {Mirrors: []string{"http://z.example:80", "http://a.example:80"}},
		"z.example":      {CA: "PEM", Username: "u", Password: manifests.Secret{Env: "P"}},
		"old.example:81": {Insecure: true},
	}, manifests.SecretValues{"env:P": []byte("'\"\n")})
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]string{
		"/d/_default/hosts.toml":       "server = 'https://blocked.invalid'\ncapabilities = ['push']\n",
		"/d/old.example:81/hosts.toml": "server = 'http://old.example:81'\nskip_verify = true\n",
		"/d/z.example/ca.crt":          "PEM",
		"/d/z.example/hosts.toml":      "ca = '/d/z.example/ca.crt'\n\n[header]\nAuthorization = 'Basic dTonIg=='\n",
		"/d/docker.io/hosts.toml": `server = 'http://a.example:5000/v2'
capabilities = ['pull', 'resolve']
override_path = true

[host.'https://z.example/v2/hub']
capabilities = ['pull', 'resolve']
override_path = true
ca = '/d/z.example/ca.crt'

[host.'https://z.example/v2/hub'.header]
Authorization = 'Basic dTonIg=='
`,
		"/d/quay.io/hosts.toml": `
[host.'http://z.example:80/v2']
capabilities = ['pull', 'resolve']
override_path = true

[host.'http://a.example:80/v2']
capabilities = ['pull', 'resolve']
override_path = true
`,
	}
	for path, text := range files {
		if string(text) != want[path] {
			t.Errorf("%s holds\n%s", path, text)
		}
	}
	if len(files) != len(want) {
		t.Errorf("%d files, want %d", len(files), len(want))
	}
}

func TestRenameFollowsKubeadm(t *testing.T) {
	image := osimage.Contents{Images: []osimage.Container{{Name: osimage.CoreDNS, Ref: "a.example/coredns/coredns:v1"}, {Ref: "a.example/app:1"}}}
	for repository, want := range map[string]string{
		"":                   "a.example/coredns/coredns:v1",
		"b.example:5000/k8s": "b.example:5000/k8s/coredns:v1",
		"registry.k8s.io":    "registry.k8s.io/coredns/coredns:v1",
	} {
		if got := Rename(image, repository).Images; got[0].Ref != want || got[1] != image.Images[1] {
			t.Errorf("under %q: %v", repository, got)
		}
	}
}
