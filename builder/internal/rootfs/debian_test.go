//go:build e2e || cluster

package rootfs

import (
	"bytes"
	"cmp"
	"debug/elf"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/layers"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

// machinesArchive is Debian as this machine's mirror and cache have it.
func machinesArchive(t *testing.T, arch string) *debian.Archive {
	t.Helper()
	mirror, err := debian.ChooseMirror(debian.MirrorChoice{Getenv: os.Getenv, Host: os.DirFS("/")})
	fixture.Must(t, err)
	c, err := cache.Open(cmp.Or(os.Getenv("KILN_CACHE"), filepath.Join(must.Get(os.UserCacheDir()), "kiln")))
	fixture.Must(t, err)
	return &debian.Archive{Download: &download.Client{Cache: c}, Mirror: mirror, Arch: arch, Now: time.Now()}
}

// TestLayersFitTodaysDebian shows when an update of Debian needs one of the
// layers. It leaves out the components, so nothing is compiled.
func TestLayersFitTodaysDebian(t *testing.T) {
	for arch, flavor := range map[string]manifests.KernelFlavor{"amd64": manifests.KernelCloud, "arm64": manifests.KernelMetal} {
		t.Run(arch+" "+string(flavor), func(t *testing.T) {
			image := manifests.Image{Layers: manifests.OptionalLayers(), Kernel: manifests.Kernel{Flavor: flavor}}
			set, err := layers.Load(image, layers.Options{})
			fixture.Must(t, err)
			// The build checks the manifest's modules against the kernel; have it check the layers' too.
			for _, l := range set {
				for _, e := range l.Files {
					if path.Base(path.Dir(e.Path)) == "modules-load.d" {
						image.Modules = append(image.Modules, strings.Fields(string(must.Get(e.Content.ReadAll())))...)
					}
				}
			}
			archive := machinesArchive(t, arch)
			pins, err := archive.Resolve(t.Context(), nil, Request(set, image, arch))
			fixture.Must(t, err)
			packages, err := archive.Unpack(t.Context(), pins)
			fixture.Must(t, err)
			root, err := Build(t.Context(), Input{Cache: archive.Download.Cache, Image: image, Arch: arch, Layers: set, Packages: packages})
			fixture.Must(t, err)
			for _, warning := range root.Warnings {
				t.Error(warning)
			}
			librariesAreFound(t, root.Tree)
			for _, l := range set {
				for name, target := range l.Links {
					if _, ok := root.Tree.Follow(name); !ok && !strings.Contains(target, "run/") && !strings.Contains(target, "proc/") {
						t.Errorf("%s of %s leads nowhere", name, l.Origin())
					}
				}
			}
		})
	}
}

func TestContainerRootsAreWhole(t *testing.T) {
	archive, names := machinesArchive(t, "amd64"), []string{"nftables", "iptables", "busybox", "catatonit"}
	pins, err := archive.Resolve(t.Context(), nil, debian.Request{Packages: names})
	fixture.Must(t, err)
	packages, err := archive.Unpack(t.Context(), pins)
	fixture.Must(t, err)
	root, err := Container(packages, names...)
	fixture.Must(t, err)
	librariesAreFound(t, root)
	for name, want := range map[string]bool{
		"/sbin/iptables-save": true, "/lib64/ld-linux-x86-64.so.2": true, "/usr/share/doc/libc6/copyright": true, "/usr/lib/x86_64-linux-gnu/gconv": false,
	} {
		if _, ok := root.Follow(name); ok != want {
			t.Errorf("%s is there: %v", name, ok)
		}
	}
}

// librariesAreFound searches as the linker does when it has no cache. That shows
// that none is needed, and that no layer has left out a dependency that is.
func librariesAreFound(t *testing.T, root *tree.Tree) {
	t.Helper()
	programs := 0
	for _, e := range root.Entries() {
		if e.Kind != tree.File || e.Mode&0o111 == 0 && !strings.Contains(e.Path, ".so") {
			continue
		}
		program, err := elf.NewFile(bytes.NewReader(must.Get(e.Content.ReadAll())))
		if err != nil {
			continue
		}
		programs++
		runPath, _ := program.DynString(elf.DT_RUNPATH)
		oldPath, _ := program.DynString(elf.DT_RPATH)
		folders := strings.Split(strings.Join(slices.Concat(runPath, oldPath, []string{"/usr/lib/*-linux-gnu", "/usr/lib"}), ":"), ":")
		// Whatever loads a private library has found its siblings already.
		if strings.Contains(e.Path, ".so") {
			folders = append(folders, "$ORIGIN")
		}
		libraries, _ := program.ImportedLibraries()
		for _, library := range libraries {
			if !slices.ContainsFunc(folders, func(dir string) bool {
				return len(root.Glob(path.Join(strings.ReplaceAll(dir, "$ORIGIN", path.Dir(e.Path)), library))) > 0
			}) {
				t.Errorf("%s cannot find %s", e.Path, library)
			}
		}
	}
	if programs < 20 {
		t.Errorf("only %d programs were looked at", programs)
	}
}
