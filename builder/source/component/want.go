package component

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// Want is a component as the manifest asks for it.
type Want struct {
	Name, Version string
	Source        lock.Source
	isDefault     bool
	replacement   manifests.Replacement
	// local is the program of SourceKiln.
	local tree.Content
}

// Wants lists an image's components, kiln-boot only if it is replaced. A version
// that the manifest leaves open stays as it was locked, for as long as Kubernetes supports it.
func Wants(img manifests.Image, locked map[string]lock.Component) ([]Want, error) {
	var wants []Want
	for _, name := range []string{Kubernetes, Containerd, Etcd, CoreDNS, Crictl, CNI, Runc, Boot} {
		o := img.Components[name]
		w := Want{Name: name, Version: o.Version, Source: lock.Source(img.Source), replacement: o}
		switch {
		case o.Artifact != manifests.Artifact{} || len(o.Arch) > 0:
			w.Source = lock.SourceReplaced
		case name == Runc || name == Boot:
			continue
		}
		if name == Kubernetes {
			w.Version = img.Kubernetes
		} else if w.Version == "" {
			w.Version, w.isDefault = companionsOf(img.Kubernetes).defaults[name], true
			if was := locked[name]; was.Default && supported(img.Kubernetes, name, was.Version) == nil {
				w.Version = was.Version
			}
		}
		if err := supported(img.Kubernetes, name, w.Version); err != nil {
			return nil, err
		}
		wants = append(wants, w)
	}
	if slices.Contains(img.Layers, "gvisor") {
		// Debian packages runsc without it. This commit is seven weeks younger than that runsc.
		wants = append(wants, Want{Name: gvisorShim, Version: "0.0.0-20240916094835-a174eb65023f", Source: lock.SourceGo})
	}
	if slices.Contains(img.Addons, manifests.MetricsServer) {
		wants = append(wants, Want{Name: osimage.MetricsServer, Version: "0.8.1", Source: lock.Source(img.Source)})
	}
	if slices.Contains(img.Addons, manifests.LocalVolumes) {
		wants = append(wants, Want{Name: osimage.LocalPath, Version: "0.0.37", Source: lock.Source(img.Source)})
	}
	if slices.Contains(img.Addons, manifests.LoadBalancer) {
		wants = append(wants, Want{Name: MetalLB, Version: "0.16.2", Source: lock.Source(img.Source)})
	}
	return wants, nil
}

// commands are those that the source has to provide as programs.
func (w Want) commands() []string {
	k := catalogue[w.Name]
	if w.Source == lock.SourceUpstream {
		return k.host
	}
	return slices.Concat(k.host, k.contained)
}

// recipe changes whenever the same version would give other programs.
func (w Want) recipe() string {
	switch w.Source {
	case lock.SourceGo:
		return lock.Digest(catalogue[w.Name].recipe(w.Version).Digest()).String()
	case lock.SourceReplaced:
		// Where a file is fetched from is no lock matter.
		amd64, arm64 := w.replacement.For("amd64"), w.replacement.For("arm64")
		return lock.Digest(sha256.Sum256(fmt.Appendf(nil, "%q", []string{amd64.SHA256, amd64.OCI, arm64.SHA256, arm64.OCI}))).String()
	}
	return ""
}

// outdated says why nothing of a pin can be kept, or returns "".
func (w Want) outdated(pin lock.Component) string {
	switch {
	case pin.Version == "":
		return fmt.Sprintf("it lacks %s %s", w.Name, w.Version)
	case pin.Version != w.Version || pin.Source != w.Source:
		return fmt.Sprintf("it has %s %s (%s) and not %s (%s)", w.Name, pin.Version, pin.Source, w.Version, w.Source)
	case w.Source == lock.SourceGo && (pin.Recipe != w.recipe() || pin.Go == nil):
		return fmt.Sprintf("this Kiln compiles %s otherwise than the one that locked it", w.Name)
	case pin.Recipe != w.recipe():
		return fmt.Sprintf("it has another replacement for %s", w.Name)
	}
	return ""
}

// pin keeps an earlier one unless it is outdated.
func (w Want) pin(was lock.Component) lock.Component {
	if w.outdated(was) != "" {
		was = lock.Component{Version: w.Version, Source: w.Source, Recipe: w.recipe()}
	}
	was.Default = w.isDefault
	return was
}

// Gap says what a pin lacks to build the component for arch, or returns "".
func (w Want) Gap(pin lock.Component, arch string) string {
	var missing string
	if programs, ok := pin.Programs[arch]; !ok {
		missing = fmt.Sprintf("it lacks %s for %s", w.Name, arch)
	} else if w.Source == lock.SourceKiln && programs[w.Name] != w.local.SHA256 {
		missing = "it has another " + w.Name + " than the one that came with this Kiln"
	}
	return cmp.Or(w.outdated(pin), missing)
}
