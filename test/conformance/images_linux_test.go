//go:build cluster

package conformance

import (
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/standin"
)

const nginxConfig = `daemon off; user nobody; pid /tmp/nginx.pid; error_log stderr;
events {}
http {
	access_log off;
	client_body_temp_path /tmp/body; proxy_temp_path /tmp/proxy; fastcgi_temp_path /tmp/fastcgi; uwsgi_temp_path /tmp/uwsgi; scgi_temp_path /tmp/scgi;
	server { listen 80; root /var/www/html; index index.nginx-debian.html; }
}
`

// busyboxShell is busybox's, whose messages a test expects. Debian's build drops variables with a dash in their names, so bash takes those.
const busyboxShell = `#!/bin/bash
env | grep -q '^[^=]*-[^=]*=' && exec -a "$0" bash "$@"
exec -a "$0" busybox "$@"
`

// baseLayer has every tool that the suite's scripts call, so that a node unpacks them once.
func baseLayer(t *testing.T) v1.Layer {
	files := standin.Debian(t, "bash", "busybox-static", "bind9-dnsutils", "curl", "iproute2", "libc-bin", "netcat-openbsd", "nginx", "socat")
	for _, e := range []tree.Entry{
		standin.Link("/bin/sh", "bash"),
		standin.Link("/bin/nc", "nc.openbsd"),
		standin.Text("/etc/nginx/nginx.conf", nginxConfig),
		standin.Text("/etc/passwd", "root:x:0:0::/root:/bin/sh\nuser-defined-in-image:x:1000:1000::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"),
		standin.Text("/etc/group", "root:x:0:\nuser-defined-in-image:x:1000:\ngroup-defined-in-image:x:50000:user-defined-in-image\nnobody:x:65534:\n"),
		// The test of image volumes knows the lowest layer by these two words.
		standin.Text("/etc/os-release", "NAME=\"Debian, standing in for Alpine Linux\"\n"),
		{Path: "/uploads", Kind: tree.Dir, Mode: 0o755},
	} {
		harness.Must(t, files.Replace(e))
	}
	for _, applet := range applets(t, files) {
		if _, taken := files.Get("/bin/" + applet); !taken {
			harness.Must(t, files.Add(standin.Link("/bin/"+applet, "busybox")))
		}
	}
	return standin.Layer(t, files.Entries()...)
}

func applets(t *testing.T, files *tree.Tree) []string {
	busybox, _ := files.Get("/bin/busybox")
	out, err := exec.CommandContext(t.Context(), standin.Extract(t, busybox), "--list").Output()
	harness.Must(t, err)
	return strings.Fields(string(out))
}

// images gives each image that a conformance test runs its stand-in, under every name that the suite lists for it.
func images(t *testing.T, source string, programs map[string]string) standin.Images {
	base := baseLayer(t)
	image := func(entrypoint, command string, layers ...v1.Layer) v1.Image {
		config := v1.Config{Env: []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin"}, Entrypoint: strings.Fields(entrypoint), Cmd: strings.Fields(command)}
		return standin.Image(t, config, append([]v1.Layer{base}, layers...)...)
	}
	upstream := func(file string) tree.Entry {
		return standin.Copy(t, "/"+path.Base(file), filepath.Join(source, "test/images", file))
	}
	agnhost := standin.Layer(t, standin.Copy(t, "/agnhost", programs["agnhost"]), standin.Link("/agnhost-2", "agnhost"),
		upstream("agnhost/porter/localhost.crt"), upstream("agnhost/porter/localhost.key"))
	animal := func(name string) v1.Image {
		return image("/agnhost", "test-webserver", agnhost, standin.Layer(t, upstream(name+"/html/data.json"), upstream(name+"/html/"+name+".jpg")))
	}
	program := func(name string, mode uint32) v1.Layer {
		e := standin.Copy(t, "/usr/local/bin/"+name, programs[name])
		e.Mode = mode
		return standin.Layer(t, e)
	}
	byName := map[string]v1.Image{
		"agnhost":           image("/agnhost", "pause", agnhost),
		"busybox":           image("", "sh", standin.Layer(t, standin.Text("/usr/bin/sh", busyboxShell))),
		"etcd":              image("", "etcd", program("etcd", 0o755)),
		"glibc-dns-testing": image("", "bash"),
		"kitten":            animal("kitten"),
		"nautilus":          animal("nautilus"),
		"nginx":             image("", "nginx"),
		"nonewprivs":        image("", "nnp", program("nnp", 0o6755)),
		"pause":             image("/agnhost pause", "", agnhost),
		"sample-apiserver":  image("sample-apiserver", "", program("sample-apiserver", 0o755)),
	}
	listed, err := exec.CommandContext(t.Context(), programs["e2e.test"], "--list-images").Output()
	harness.Must(t, err)
	all := standin.Images{}
	for ref := range strings.FieldsSeq(string(listed)) {
		name, _, _ := strings.Cut(path.Base(ref), ":")
		if byName[name] != nil && strings.HasPrefix(ref, upstreamRegistry+"/") {
			all[ref] = byName[name]
		}
	}
	return all
}
