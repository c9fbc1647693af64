package component

import (
	"context"
	"debug/elf"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

func replacing(name string, r manifests.Replacement) manifests.Image {
	return manifests.Image{Kubernetes: "1.37.2", Source: manifests.SourceGo, Components: map[string]manifests.Replacement{name: r}}
}

func TestSupportedVersions(t *testing.T) {
	for line, ok := range map[string]bool{
		"1.34.4 containerd 2.1.3": true, "1.34.4 containerd 2.1.2": false, "1.34.4 containerd 1.7.28": false,
		"1.35.4 containerd 2.1.5": true, "1.35.4 containerd 2.1.4": false, "1.36.3 containerd 2.1.9": false,
		"1.37.2 containerd 2.3.0-acme.1": true, "1.37.2 containerd 2.10.0": true, "1.37.2 containerd 3.0.0": false,
		"1.34.4 etcd 3.5.24": true, "1.34.4 etcd 3.5.9": false, "1.34.4 etcd 3.7.4": false,
		"1.36.3 etcd 3.5.26": false, "1.37.2 etcd 3.6.17": true, "1.37.2 etcd 3.8.0": false,
	} {
		w := strings.Fields(line)
		img := replacing(w[1], manifests.Replacement{Version: w[2]})
		img.Kubernetes = w[0]
		if _, err := Wants(img, nil); (err == nil) != ok || !ok && !errors.Is(err, manifests.ErrInput) {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestALockedDefaultStaysWhileItIsSupported(t *testing.T) {
	locked := map[string]lock.Component{
		Etcd: {Version: "3.6.5", Default: true}, Containerd: {Version: "2.2.1", Default: true}, CoreDNS: {Version: "1.12.0"},
	}
	got := map[string]string{}
	for _, w := range must.Get(Wants(manifests.Image{Kubernetes: "1.37.2", Source: manifests.SourceGo}, locked)) {
		got[w.Name] = w.Version
	}
	if got[Etcd] != "3.6.5" || got[Containerd] != "2.3.7" || got[CoreDNS] != "1.14.6" || len(got) != 6 {
		t.Errorf("got %v", got)
	}
}

func TestReplacements(t *testing.T) {
	site := newSite(t)
	for name, c := range map[string]struct {
		component string
		data      []byte
		problem   string
	}{
		"one program":   {Runc, program("amd64", "runc", elf.PT_INTERP), ""},
		"multi-call":    {Kubernetes, program("amd64", "all"), ""},
		"links":         {Etcd, archive("amd64", "a/etcd-3.7", "a/etcd>etcd-3.7", "b/etcdctl", "etcdutl"), ""},
		"too few":       {Etcd, archive("amd64", "etcd"), "no executable named etcdctl"},
		"no archive":    {Etcd, program("amd64", "etcd"), "give a tar archive"},
		"ambiguous":     {Crictl, archive("amd64", "a/crictl", "b/crictl"), "two different programs"},
		"other machine": {Crictl, archive("arm64", "crictl"), "not a Linux program for amd64"},
		"libraries":     {CoreDNS, program("amd64", "coredns", elf.PT_LOAD, elf.PT_INTERP), "CGO_ENABLED=0"},
		"web page":      {Crictl, []byte("<html>"), "a Linux program or a tar archive"},
		"climbing":      {Crictl, archive("amd64", "../crictl"), `".."`},
		"leaving link":  {Crictl, archive("amd64", "crictl>../../bin/sh"), "leaves the tree"},
	} {
		s := resolver(t, "")
		site.files.Store("file", c.data)
		must.Get(0, os.WriteFile(filepath.Join(s.Dir, "a file%"), c.data, 0o644))
		var pins []lock.Component
		for _, a := range []manifests.Artifact{{File: "a file%"}, {URL: site.url + "/file"}} {
			a.SHA256 = hexOf(c.data)
			w := want(t, replacing(c.component, manifests.Replacement{Version: "3.7.0", Artifact: a}), c.component)
			got, pin, err := s.Obtain(t.Context(), w, lock.Component{}, "amd64")
			if c.problem != "" {
				says(t, err, c.problem)
			} else if err != nil || got.HostEntries()[0].Content.Size == 0 || len(pins) > 0 && w.Gap(pins[0], "amd64") != "" {
				t.Errorf("%s: %+v, %v", name, pin, err)
			}
			pins, s = append(pins, pin), resolver(t, "")
		}
	}
}

func TestReplacementByImageAndByArchitecture(t *testing.T) {
	s := resolver(t, "")
	s.ImageFiles = func(_ context.Context, ref, arch string) ([]tree.Entry, error) {
		return []tree.Entry{{Path: "/coredns", Mode: 0o755, Content: tree.Bytes(program(arch, ref))}}, nil
	}
	w := want(t, replacing(CoreDNS, manifests.Replacement{Version: "1.0.0", Arch: map[string]manifests.Artifact{"arm64": {OCI: "dns:1"}}}), CoreDNS)
	got, pin, err := s.Obtain(t.Context(), w, lock.Component{}, "arm64")
	if err != nil || got.Programs["coredns"].SHA256 != tree.Bytes(program("arm64", "dns:1")).SHA256 {
		t.Fatal(got, err)
	}
	_, _, err = s.Obtain(t.Context(), w, pin, "amd64")
	says(t, err, "image.components.coredns.arch.amd64")

	pin.Programs["arm64"]["coredns"] = lock.Digest{1}
	_, _, err = s.Obtain(t.Context(), w, pin, "arm64")
	says(t, err, "wrong checksum", "kiln lock --update")
}

func TestWithoutGoTheErrorSaysWhatIsMissing(t *testing.T) {
	w := want(t, manifests.Image{Kubernetes: "1.37.2", Source: manifests.SourceGo}, Etcd)
	_, _, err := resolver(t, "").Obtain(t.Context(), w, lock.Component{}, "amd64")
	says(t, err, "etcd 3.7.4 needs Go", "KILN_CACHE")
}

func TestKilnBootBelongsToTheRunningKiln(t *testing.T) {
	s := resolver(t, "")
	self := Self{Version: "1.0.0", Executable: filepath.Join(t.TempDir(), "kiln")}
	beside := func(name string, data []byte) { must.Get(0, os.WriteFile(self.Executable+name, data, 0o755)) }
	obtain := func(was lock.Component, arch string) (string, lock.Component) {
		w := must.Get(s.WantOwn(t.Context(), Boot, self, was, arch))
		_, pin, err := s.Obtain(t.Context(), w, was, arch)
		must.Get(0, err)
		return w.Gap(was, arch), pin
	}

	beside("-boot", program("amd64", "dynamic", elf.PT_INTERP))
	_, err := s.WantOwn(t.Context(), Boot, self, lock.Component{}, "amd64")
	says(t, err, "no kiln-boot for amd64", "CGO_ENABLED=0")
	installed := self
	installed.Published = true
	_, err = s.WantOwn(t.Context(), Boot, installed, lock.Component{}, "amd64")
	if says(t, err, "no kiln-boot for amd64", "needs Go"); strings.Contains(err.Error(), "upstream") {
		t.Errorf("upstream has no kiln-boot: %v", err)
	}

	beside("-boot", program("amd64", "first"))
	beside("-boot-arm64", program("arm64", "first"))
	_, pin := obtain(lock.Component{}, "amd64")
	if _, pin = obtain(pin, "arm64"); len(pin.Programs) != 2 {
		t.Errorf("one lock does not hold both: %v", pin)
	}

	beside("-boot", program("amd64", "rebuilt"))
	packed := self
	packed.Published, packed.Boots = true, hexOf(program("amd64", "first"))+","+hexOf(program("arm64", "first"))
	must.Get(packed.BootOrigin("arm64", false))
	_, err = s.WantOwn(t.Context(), Boot, packed, lock.Component{}, "amd64")
	says(t, err, "kiln-boot is that of another release")
	gap, pin := obtain(pin, "amd64")
	if !strings.Contains(gap, "another kiln-boot") || len(pin.Programs) != 2 || pin.Programs["amd64"][Boot].Hex() != hexOf(program("amd64", "rebuilt")) {
		t.Errorf("after a rebuild the gap is %q and the pin %v", gap, pin)
	}

	must.Get(0, os.Remove(self.Executable+"-boot"))
	_, err = s.WantOwn(t.Context(), Boot, self, pin, "amd64")
	says(t, err, "no kiln-boot for amd64")
	self.Published = true
	if gap, _ := obtain(pin, "amd64"); gap != "" {
		t.Errorf("the locked one was not taken from the cache: %s", gap)
	}
	self.Version = "1.1.0"
	_, err = s.WantOwn(t.Context(), Boot, self, pin, "amd64")
	says(t, err, "no kiln-boot for amd64")
}
