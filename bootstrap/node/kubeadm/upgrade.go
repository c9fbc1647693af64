package kubeadm

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
)

const upgradePath = "/run/kiln/kubeadm-upgrade.yaml"

var componentLine = regexp.MustCompile(`Preparing for "([a-z-]+)" upgrade`)

type upgradeConfiguration struct {
	typeMeta
	Apply upgradeApply `json:"apply"`
	Node  upgradeNode  `json:"node"`
}

type upgradeNode struct {
	CertificateRenewal    bool     `json:"certificateRenewal"`
	IgnorePreflightErrors []string `json:"ignorePreflightErrors,omitempty"`
	ImagePullPolicy       string   `json:"imagePullPolicy"`
	Patches               patches  `json:"patches"`
	SkipPhases            []string `json:"skipPhases,omitempty"`
}

type upgradeApply struct {
	upgradeNode
	// KubernetesVersion is a full one, for which kubeadm looks nothing up.
	KubernetesVersion string `json:"kubernetesVersion"`
}

// Upgrade is a run of an image's kubeadm upgrade.
type Upgrade struct {
	// Root is where the image is mounted, and Image what it holds.
	Root         string
	Image        osimage.Contents
	DesiredState protocol.DesiredState
}

// config leaves the certificates to kiln-boot, which keeps them to the cluster's life.
func (u Upgrade) config(skip ...string) ([]byte, error) {
	node := upgradeNode{IgnorePreflightErrors: ignoring(u.DesiredState.Machine.Kubeadm.IgnorePreflightErrors), ImagePullPolicy: "Never", Patches: patches{patchDir}, SkipPhases: skip}
	return json.Marshal(upgradeConfiguration{typeMeta{apiVersion, "UpgradeConfiguration"}, upgradeApply{node, "v" + u.Image.Kubernetes}, node})
}

// Node upgrades the machine's static pods and its kubelet's configuration, and as the
// first control plane also the cluster's. component is told each static pod in turn.
func (u Upgrade) Node(ctx context.Context, first bool, component func(string)) error {
	args, skip := []string{"node"}, []string{"addon"}
	if first {
		// apply's own checks start a Job whose image no node has, and which a kubelet
		// would try to pull. The rendezvous has judged the versions and the cluster's health.
		if err := u.run(ctx, []string{"node", "phase", "preflight"}, nil, component); err != nil {
			return err
		}
		args, skip = []string{"apply", "--yes"}, append(skip, "preflight")
	}
	if err := prepareUpgrade("/"); err != nil {
		return err
	}
	flushing, stop := context.WithCancel(ctx)
	defer stop()
	go keepFlushing(flushing)
	return errors.Join(u.run(ctx, args, skip, component), host.Flush(written...))
}

// pauseFlag is written by kubeadm 1.34 and refused by every later kubelet.
var pauseFlag = regexp.MustCompile(` ?--pod-infra-container-image=[^\s"]*`)

// prepareUpgrade removes what earlier runs of kubeadm have left under root.
func prepareUpgrade(root string) error {
	// Each try copies etcd's data to the disk that etcd runs on, and keeps the copy.
	if err := removeAll(filepath.Join(root, Dir, "tmp/kubeadm-backup-etcd-*")); err != nil {
		return err
	}
	// Only kubeadm 1.35 removes the flag, and a worker may skip that version.
	path := filepath.Join(root, kubeletDir, "kubeadm-flags.env")
	flags, err := os.ReadFile(path)
	if err == nil && pauseFlag.Match(flags) {
		_, err = host.WriteFile(path, pauseFlag.ReplaceAll(flags, nil), 0o644)
	}
	return err
}

func (u Upgrade) run(ctx context.Context, args, skip []string, component func(string)) error {
	config, err := u.config(skip...)
	if err == nil {
		err = Files{upgradePath: config}.Write()
	}
	if err != nil {
		return err
	}
	args = slices.Concat([]string{filepath.Join(u.Root, "/usr/bin/kubeadm"), "upgrade"}, args, []string{"--config", upgradePath})
	_, err = host.Command{Args: args, Line: func(line string) {
		slog.Debug("kubeadm: " + line)
		if m := componentLine.FindStringSubmatch(line); m != nil {
			component(m[1])
		}
	}}.Output(ctx)
	return err
}

// NameImages puts the image's versions into the cluster's configuration. Kiln names
// etcd's and CoreDNS's tags there, so kubeadm upgrade would not move them by itself.
func (u Upgrade) NameImages(ctx context.Context, admin *kube.Client) error {
	config, err := clusterConfig(u.DesiredState, u.Image)
	if err != nil {
		return err
	}
	text, err := json.MarshalIndent(config, "", "  ")
	if err != nil {
		return err
	}
	return kube.Patch(ctx, admin, configMapPath, map[string]map[string]string{"data": {"ClusterConfiguration": string(text)}})
}

// KubeProxy has kubeadm write kube-proxy's objects for the image.
func (u Upgrade) KubeProxy(ctx context.Context) error {
	return u.run(ctx, []string{"node", "phase", "addon", "kube-proxy"}, nil, func(string) {})
}

// DropBackups deletes the copies that kubeadm upgrade keeps for ever, each with all of etcd's data.
func DropBackups() error { return removeAll(Dir + "/tmp/kubeadm-*") }

func removeAll(pattern string) error {
	dirs, err := filepath.Glob(pattern)
	for _, dir := range dirs {
		err = errors.Join(err, os.RemoveAll(dir))
	}
	return err
}
