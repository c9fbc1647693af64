package kubeadm

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

// Renderer has kubeadm write what it would for a desired state, away from the files that are in use.
type Renderer struct {
	DesiredState protocol.DesiredState
	Image        osimage.Contents
}

const (
	scratch    = "/run/kiln/render"
	kubeletDir = "/var/lib/kubelet"
)

var (
	initialFlag = regexp.MustCompile(`(?m)^ *- --(initial-cluster(?:-state)?)=(\S+)$`)
	// kubeadm prints a separator wherever the document before it has ended, and a patched one on the same line.
	strayDashes = regexp.MustCompile(`[ \t]*---\n?apiVersion:`)
)

// rendering guards scratch.
var rendering sync.Mutex

// ManifestPath is that of a static pod.
func ManifestPath(pod string) string { return Dir + "/manifests/" + pod + ".yaml" }

// phase runs one of kubeadm init's, and returns what it printed and the named files of its dry run.
func (r Renderer) phase(ctx context.Context, args []string, certificatesDir string, names ...string) (out []byte, made Files, err error) {
	rendering.Lock()
	defer rendering.Unlock()
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	cluster, err := clusterConfig(r.DesiredState, r.Image)
	if err != nil {
		return nil, nil, err
	}
	config := initConfig(r.DesiredState)
	config.Patches.Directory, cluster.CertificatesDir = scratch+"/patches", certificatesDir
	var s stream
	s.add(json.Marshal(config))
	s.addCluster(r.DesiredState, cluster)
	own, err := s.files(r.DesiredState.Machine)
	if err != nil {
		return nil, nil, err
	}
	input := Files{}
	for path, text := range own {
		input[strings.NewReplacer(patchDir, scratch+"/patches", ConfigPath, scratch+"/kubeadm.yaml").Replace(path)] = text
	}
	if err := host.MirrorFiles(scratch, input); err != nil {
		return nil, nil, err
	}
	command := slices.Concat([]string{"env", "KUBEADM_INIT_DRYRUN_DIR=" + scratch, "kubeadm", "init", "phase"}, args, []string{"--config", scratch + "/kubeadm.yaml"})
	if out, err = (host.Command{Args: command}).Output(ctx); err != nil {
		if failed, ok := errors.AsType[*host.CommandError](err); ok {
			failed.Args = append([]string{"kubeadm"}, args...)
		}
		return nil, nil, err
	}
	made = Files{}
	for _, name := range names {
		if made[name], err = os.ReadFile(filepath.Join(scratch, name)); err != nil {
			return nil, nil, err
		}
	}
	return out, made, nil
}

// Kubelet returns the kubelet's configuration and flags.
func (r Renderer) Kubelet(ctx context.Context) (Files, error) {
	if m := &r.DesiredState.Machine; len(m.Taints) > 0 && !m.Plays(manifests.ControlPlane) {
		// As a worker's join has it, for when its Node is made anew.
		flags := map[string]string{"register-with-taints": strings.Join(m.Taints, ",")}
		maps.Copy(flags, m.Kubelet.Args)
		m.Kubelet.Args = flags
	}
	// kubeadm init refuses a CA without its key, which is what a worker has.
	const noCA = scratch + "/pki"
	_, made, err := r.phase(ctx, []string{"kubelet-start", "--dry-run"}, noCA, "config.yaml", "kubeadm-flags.env")
	files := Files{}
	for name, text := range made {
		files[filepath.Join(kubeletDir, name)] = bytes.ReplaceAll(text, []byte(noCA), []byte(PKIDir))
	}
	return files, err
}

// StaticPod returns the manifest of etcd or of a control-plane program.
func (r Renderer) StaticPod(ctx context.Context, name string) ([]byte, error) {
	args := []string{"control-plane", strings.TrimPrefix(name, "kube-"), "--dry-run"}
	r.DesiredState = forOwnUse(r.DesiredState)
	if name == osimage.Etcd {
		args = []string{"etcd", "local", "--dry-run"}
		// With init's own, a member that lost its data would found a second etcd.
		running, err := os.ReadFile(EtcdManifest)
		if err != nil {
			return nil, err
		}
		flags := map[string]string{}
		maps.Copy(flags, r.DesiredState.Cluster.Etcd.Args)
		for _, m := range initialFlag.FindAllSubmatch(running, -1) {
			flags[string(m[1])] = string(m[2])
		}
		r.DesiredState.Cluster.Etcd.Args = flags
	}
	_, made, err := r.phase(ctx, args, "", name+".yaml")
	return made[name+".yaml"], err
}

// Addon returns the objects of kube-proxy or coredns, as YAML.
func (r Renderer) Addon(ctx context.Context, name string) ([]byte, error) {
	out, _, err := r.phase(ctx, []string{"addon", name, "--print-manifest"}, "")
	// What comes before the first document tells of the patches.
	_, out, _ = bytes.Cut(strayDashes.ReplaceAll(out, []byte("\n---\napiVersion:")), []byte("---\n"))
	return out, err
}

// Upload replaces the ConfigMaps from which kubeadm's joins and upgrades take their settings.
func (r Renderer) Upload(ctx context.Context) error {
	_, _, err := r.phase(ctx, []string{"upload-config", "all"}, "")
	return err
}

// WritePatches makes the machine's the ones that kubeadm's later runs find.
func WritePatches(m manifests.Machine) error {
	files, err := patchFiles(m)
	if err == nil {
		err = removeUserPatches()
	}
	if err != nil {
		return fmt.Errorf("writing kubeadm's patches: %w", err)
	}
	return files.Write()
}

// APIServerHosts are the names and addresses that kubeadm and Certify give an API server's certificate.
func APIServerHosts(o protocol.DesiredState) []string {
	n := o.Cluster.Network
	hosts := append(certSANs(o), o.Machine.Name, o.Machine.IP.String(), "127.0.0.1", n.Services.Addr().Next().String(),
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc."+n.DNSDomain)
	if o.Machine.AccessIP.IsValid() {
		hosts = append(hosts, o.Machine.AccessIP.String())
	}
	if o.Machine.PublicName != "" {
		hosts = append(hosts, o.Machine.PublicName)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}
