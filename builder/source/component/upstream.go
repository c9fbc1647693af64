package component

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"strings"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// UpstreamRegistry holds Kubernetes' own container images.
const UpstreamRegistry = "registry.k8s.io"

// release is a published file, and the one that holds its checksum. Both are URLs without their scheme.
type release struct{ file, sums string }

func kubernetesReleases(version, arch string) (releases []release) {
	for _, command := range []string{"kubeadm", "kubectl", "kubelet"} {
		file := fmt.Sprintf("dl.k8s.io/release/v%s/bin/linux/%s/%s", version, arch, command)
		releases = append(releases, release{file, file + ".sha256"})
	}
	return releases
}

func onGitHub(repository, version, name string) string {
	return fmt.Sprintf("github.com/%s/releases/download/v%s/%s", repository, version, name)
}

func containerdReleases(version, arch string) []release {
	file := onGitHub("containerd/containerd", version, fmt.Sprintf("containerd-%s-linux-%s.tar.gz", version, arch))
	return []release{{file, file + ".sha256sum"}}
}

func etcdReleases(version, arch string) []release {
	const repository = "etcd-io/etcd"
	return []release{{onGitHub(repository, version, fmt.Sprintf("etcd-v%s-linux-%s.tar.gz", version, arch)), onGitHub(repository, version, "SHA256SUMS")}}
}

func crictlReleases(version, arch string) []release {
	file := onGitHub("kubernetes-sigs/cri-tools", version, fmt.Sprintf("crictl-v%s-linux-%s.tar.gz", version, arch))
	return []release{{file, file + ".sha256"}}
}

func cniReleases(version, arch string) []release {
	file := onGitHub("containernetworking/plugins", version, fmt.Sprintf("cni-plugins-linux-%s-v%s.tgz", arch, version))
	return []release{{file, file + ".sha256"}}
}

// UpstreamImages returns the references of the official images that the
// components bring, by osimage's names. etcd's is always made from its program,
// because the registry has only the versions that a kubeadm has asked for.
func UpstreamImages(wants []Want) map[string]string {
	refs := map[string]string{}
	for _, w := range wants {
		switch {
		case w.Source != lock.SourceUpstream:
		case w.Name == Kubernetes:
			for _, name := range catalogue[Kubernetes].contained {
				refs[name] = fmt.Sprintf("%s/%s:v%s", UpstreamRegistry, name, w.Version)
			}
			refs[osimage.Pause] = UpstreamRegistry + "/pause:" + companionsOf(w.Version).pause
		case w.Name == CoreDNS:
			refs[osimage.CoreDNS] = UpstreamRegistry + "/coredns/coredns:v" + w.Version
		case w.Name == osimage.MetricsServer:
			refs[w.Name] = UpstreamRegistry + "/metrics-server/metrics-server:v" + w.Version
		case w.Name == osimage.LocalPath:
			refs[w.Name] = "docker.io/rancher/local-path-provisioner:v" + w.Version
		case w.Name == MetalLB:
			refs[osimage.MetalLBController] = "quay.io/metallb/controller:v" + w.Version
			refs[osimage.MetalLBSpeaker] = "quay.io/metallb/speaker:v" + w.Version
		}
	}
	return refs
}

func (s Resolver) url(file string) string {
	if s.Mirror == "" {
		return "https://" + file
	}
	return strings.TrimSuffix(s.Mirror, "/") + "/" + file
}

// upstream returns a component's programs, and the digests of the files that held them.
func (s Resolver) upstream(ctx context.Context, w Want, locked lock.Digests, arch string) (map[string]tree.Content, lock.Digests, error) {
	programs, digests := map[string]tree.Content{}, lock.Digests{}
	if catalogue[w.Name].releases == nil {
		return programs, digests, nil
	}
	releases := catalogue[w.Name].releases(w.Version, arch)
	for _, r := range releases {
		name := path.Base(r.file)
		digest, ok := locked[name]
		if !ok {
			var err error
			if digest, err = s.published(ctx, w, r); err != nil {
				return nil, nil, err
			}
		}
		commands := w.commands()
		if len(releases) > 1 {
			commands = []string{name}
		}
		some, err := s.fetch(ctx, w, download.File{URL: s.url(r.file), SHA256: digest}, commands, arch)
		if err != nil {
			return nil, nil, err
		}
		digests[name] = digest
		maps.Copy(programs, some)
	}
	return programs, digests, nil
}

// published reads a checksum file: one digest alone, or the lines of sha256sum.
func (s Resolver) published(ctx context.Context, w Want, r release) (lock.Digest, error) {
	text, err := s.Download.Read(ctx, s.url(r.sums), 1<<20)
	if errors.Is(err, download.ErrNotFound) {
		return lock.Digest{}, manifests.Inputf("%s %s has no release there; check the version: %w", w.Name, w.Version, err)
	}
	if err != nil {
		return lock.Digest{}, err
	}
	if alone := strings.Fields(string(text)); len(alone) == 1 {
		return lock.ParseDigest(alone[0])
	}
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) == 2 && path.Base(strings.TrimPrefix(words[1], "*")) == path.Base(r.file) {
			return lock.ParseDigest(words[0])
		}
	}
	return lock.Digest{}, fmt.Errorf("%s has no checksum for %s", download.Redact(s.url(r.sums)), path.Base(r.file))
}
