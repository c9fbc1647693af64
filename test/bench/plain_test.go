//go:build bench && linux

package bench

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kiln/kiln/bootstrap/node/containerd"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

//go:embed testdata/plain.sh
var plainScript []byte

const (
	plainToken = "abcdef.0123456789abcdef"
	plainUnit  = `[Service]
ExecStart=/bin/sh /opt/plain/plain.sh %s
StandardOutput=journal+console
ExecStopPost=/bin/echo plain: ended
`
)

// object is a piece of kubeadm's or CNI's configuration.
type object = map[string]any

// plain makes machines that a script sets up. Where there is a choice it gets the faster
// one: ECDSA keys, only its role's images, and a pod network that is there beforehand.
type plain struct {
	image osimage.Contents
	// archives holds an images.tar for each role, by the role's name.
	archives string
}

// newPlain takes the container images out of the root that the project has built.
func newPlain(t *testing.T, p *harness.Project) plain {
	need.Tool(t, "unsquashfs")
	root := filepath.Join(t.TempDir(), "root")
	if out, err := exec.Command("unsquashfs", "-d", root, p.Path("out", "demo.root.squashfs"), osimage.ImagesDir, osimage.ContentsPath).CombinedOutput(); err != nil {
		t.Fatalf("unsquashfs: %v\n%s", err, out)
	}
	text, err := os.ReadFile(root + osimage.ContentsPath)
	harness.Must(t, err)
	s := plain{archives: t.TempDir()}
	s.image, err = osimage.ParseContents(text)
	harness.Must(t, err)
	m, err := manifests.Parse("cluster.yaml", []byte(pairManifest), nil)
	harness.Must(t, err)
	for _, machine := range m.Machines() {
		f, err := os.Create(filepath.Join(s.archives, machine.Role))
		harness.Must(t, err)
		_, err = osimage.ExportUpTo(f, root+osimage.ImagesDir, containerd.Needed(s.image, machine).Images, math.MaxInt64)
		harness.Must(t, errors.Join(err, f.Close()))
	}
	harness.Must(t, os.RemoveAll(root))
	return s
}

// install writes below root what makes a machine run the script in place of cloud-init and
// kiln-boot. m has the lab's overrides, without which no kubelet runs in a container.
func (s plain) install(t *testing.T, root string, m manifests.Manifest, role string, api netip.Addr) {
	machine, err := m.ForRole(role)
	harness.Must(t, err)
	encode := func(documents ...object) (text []byte) {
		for _, d := range documents {
			one, err := json.Marshal(d)
			harness.Must(t, err)
			text = fmt.Appendf(text, "---\n%s\n", one)
		}
		return text
	}
	pause, _ := s.image.Image(osimage.Pause)
	runtime, err := containerd.Config(pause.Ref, "/etc/containerd/certs.d", nil, machine.Containerd)
	harness.Must(t, err)

	verb, subnet, config := "join", "10.233.65.0/24", encode(plainJoin(machine, api))
	if machine.Plays(manifests.ControlPlane) {
		verb, subnet, config = "init", "10.233.64.0/24", encode(s.init(m.Cluster, machine)...)
	}
	bridge, err := json.Marshal(object{"cniVersion": "1.0.0", "name": "bridge", "plugins": []object{
		{"type": "bridge", "isDefaultGateway": true, "ipam": object{"type": "host-local", "subnet": subnet}},
	}})
	harness.Must(t, err)
	files := map[string][]byte{
		"etc/hostname":                         []byte(role + "-1\n"),
		"etc/cloud/cloud-init.disabled":        nil,
		"etc/systemd/system/kiln-boot.service": nil, // To systemd an empty unit is a masked one.
		"etc/systemd/system/plain.service":     fmt.Appendf(nil, plainUnit, verb),

		"etc/systemd/system/multi-user.target.d/plain.conf": []byte("[Unit]\nWants=plain.service\n"),

		"opt/plain/plain.sh":        plainScript,
		"opt/plain/containerd.toml": runtime,
		"opt/plain/bridge.conflist": bridge,
		"opt/plain/kubeadm.yaml":    config,
	}
	for _, p := range machine.Kubeadm.Patches {
		files["opt/plain/patches/"+p.Target+".json"], err = json.Marshal(p.Strategic)
		harness.Must(t, err)
	}
	harness.Must(t, os.MkdirAll(filepath.Join(root, "opt/plain/patches"), 0o755))
	for name, text := range files {
		path := filepath.Join(root, name)
		harness.Must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, text, 0o644)))
	}
	archive := filepath.Join(root, "opt/plain/images.tar")
	harness.Must(t, errors.Join(os.RemoveAll(archive), os.Link(filepath.Join(s.archives, role), archive)))
}

func plainNode(kind string, m manifests.Machine) object {
	return object{"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": kind, "patches": object{"directory": "/opt/plain/patches"}, "nodeRegistration": object{
		"imagePullPolicy": "Never", "ignorePreflightErrors": m.Kubeadm.IgnorePreflightErrors,
	}}
}

func plainJoin(m manifests.Machine, api netip.Addr) object {
	join := plainNode("JoinConfiguration", m)
	join["discovery"] = object{"bootstrapToken": object{"token": plainToken, "apiServerEndpoint": api.String() + ":6443", "unsafeSkipCAVerification": true}}
	return join
}

func (s plain) init(c manifests.Cluster, m manifests.Machine) []object {
	image := func(name string) object {
		i, _ := s.image.Image(name)
		return object{"imageRepository": i.Repository(), "imageTag": i.Tag()}
	}
	withArgs := func(o object, c manifests.Component) object {
		var args []object
		for _, name := range slices.Sorted(maps.Keys(c.Args)) {
			args = append(args, object{"name": name, "value": c.Args[name]})
		}
		o["extraArgs"] = args
		return o
	}
	with := func(o object, settings manifests.Object) object {
		for key, value := range settings {
			o[key] = value
		}
		return o
	}
	first := plainNode("InitConfiguration", m)
	first["bootstrapTokens"], first["timeouts"] = []object{{"token": plainToken}}, object{"kubernetesAPICall": "4m"}
	return []object{
		first,
		{
			"apiVersion": first["apiVersion"], "kind": "ClusterConfiguration", "kubernetesVersion": "v" + s.image.Kubernetes,
			"imageRepository": osimage.Repository, "encryptionAlgorithm": "ECDSA-P256",
			"networking": object{"podSubnet": c.Network.Pods, "serviceSubnet": c.Network.Services},
			"dns":        image(osimage.CoreDNS), "etcd": object{"local": withArgs(image(osimage.Etcd), c.Etcd)},
			"apiServer":         withArgs(object{}, c.APIServer.Component),
			"controllerManager": withArgs(object{}, c.ControllerManager),
			"scheduler":         withArgs(object{}, c.Scheduler),
		},
		with(object{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}, m.Kubelet.Config),
		with(object{"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration", "mode": c.KubeProxy.Mode}, c.KubeProxy.Config),
	}
}
