package containers

import (
	"cmp"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/layers/tree"
)

// BinDir is where kubeadm's manifests expect a program in its image.
const BinDir = "/usr/local/bin"

// Base is the layer under every server: the authorities that the host trusts,
// the users, and a place for temporary files.
func Base(certificates tree.Content) (*tree.Tree, error) {
	t := tree.New()
	return t, t.Add(
		tree.Entry{Path: "/etc/ssl/certs/ca-certificates.crt", Mode: 0o644, Content: certificates},
		tree.Entry{Path: "/etc/passwd", Mode: 0o644, Content: tree.Bytes([]byte("root:x:0:0::/:/sbin/nologin\nnonroot:x:65532:65532::/:/sbin/nologin\n"))},
		tree.Entry{Path: "/etc/group", Mode: 0o644, Content: tree.Bytes([]byte("root:x:0:\nnonroot:x:65532:\n"))},
		tree.Entry{Path: "/tmp", Kind: tree.Dir, Mode: 0o1777},
	)
}

// Server is an image whose command, in BinDir, has the image's name. Images
// whose first layers are the same share them on a node, in memory too.
func Server(name, tag string, layers ...*tree.Tree) Spec {
	return Spec{name: name, version: tag, layers: layers, config: v1.Config{Cmd: []string{BinDir + "/" + name}}}
}

// Addon is an image that passes a pod's args to its one program, as the project's own image does.
func Addon(name, tag string, layers ...*tree.Tree) Spec {
	return Spec{name: name, version: tag, layers: layers, config: v1.Config{Entrypoint: []string{BinDir + "/" + name}}}
}

// CoreDNS runs as an ordinary user. kubeadm grants it NET_BIND_SERVICE, which
// such a user keeps across exec only if the file has that capability too.
func CoreDNS(tag string, layers ...*tree.Tree) Spec {
	// Revision 2 with the effective flag, then bit 10 in the permitted set.
	const netBindService = "\x01\x00\x00\x02\x00\x04\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	const program = BinDir + "/coredns"
	return Spec{
		name: osimage.CoreDNS, version: tag, layers: layers, capabilities: map[string]string{program: netBindService},
		config: v1.Config{Entrypoint: []string{program}, User: "65532:65532"},
	}
}

// Pause holds a pod's namespaces open and reaps its orphans, with Debian's catatonit.
func Pause(version string, catatonit *tree.Tree) Spec {
	return Spec{
		name: osimage.Pause, version: "catatonit-" + version, layers: []*tree.Tree{catatonit},
		config: v1.Config{Entrypoint: []string{"/usr/bin/catatonit", "-P"}, User: "65535:65535"},
	}
}

// applets are those of Debian's busybox that serve to look at a pod's network and files.
const applets = `awk cat chmod cp cut date dd df echo env false find grep head hostname httpd id ip kill ls mkdir mount mv
	nc netstat nslookup ping printf ps rm sed seq sh sleep sort stat sync tail tee test timeout touch tr true uname wc wget`

// Probe is Debian's busybox, for `kiln check`.
func Probe(busybox *tree.Tree) (Spec, error) {
	err := busybox.Replace(tree.Entry{Path: "/tmp", Kind: tree.Dir, Mode: 0o1777})
	for _, applet := range strings.Fields(applets) {
		err = cmp.Or(err, busybox.Add(tree.Entry{Path: "/bin/" + applet, Kind: tree.Symlink, Mode: 0o777, Target: "/usr/bin/busybox"}))
	}
	return Spec{name: osimage.Probe, version: osimage.Container{Ref: osimage.ProbeRef}.Tag(), layers: []*tree.Tree{busybox}, config: v1.Config{Cmd: []string{"/bin/sh"}}}, err
}
