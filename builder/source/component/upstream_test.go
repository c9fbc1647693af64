package component

import (
	"bytes"
	"errors"
	"path"
	"reflect"
	"testing"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

var upstreamImage = manifests.Image{Kubernetes: "1.35.4", Source: manifests.SourceUpstream}

// publish lays the site out as the projects do, each with its own style of checksum file.
func (s *site) publish(arch string) {
	for _, command := range []string{"kubeadm", "kubectl", "kubelet"} {
		file, data := "dl.k8s.io/release/v1.35.4/bin/linux/"+arch+"/"+command, program(arch, command)
		s.files.Store(file, data)
		s.files.Store(file+".sha256", []byte(hexOf(data)))
	}
	put := func(file, sums, before string, named bool, data []byte) {
		line := hexOf(data)
		if named {
			line += "  " + path.Base(file)
		}
		s.files.Store("github.com/"+file, data)
		s.files.Store("github.com/"+sums, []byte(before+line+"\n"))
	}
	file := "containerd/containerd/releases/download/v2.3.7/containerd-2.3.7-linux-" + arch + ".tar.gz"
	put(file, file+".sha256sum", "", true, archive(arch, "bin/containerd", "bin/ctr", "bin/containerd-stress", "bin/containerd-shim-runc-v2"))
	dir := "etcd-v3.6.17-linux-" + arch
	put("etcd-io/etcd/releases/download/v3.6.17/"+dir+".tar.gz", "etcd-io/etcd/releases/download/v3.6.17/SHA256SUMS",
		hexOf(nil)+"  etcd-v3.6.17-darwin-amd64.zip\n", true, archive(arch, dir+"/etcd", dir+"/etcdctl", dir+"/etcdutl"))
	file = "kubernetes-sigs/cri-tools/releases/download/v1.37.0/crictl-v1.37.0-linux-" + arch + ".tar.gz"
	put(file, file+".sha256", "", false, archive(arch, "crictl"))
	file = "containernetworking/plugins/releases/download/v1.9.1/cni-plugins-linux-" + arch + "-v1.9.1.tgz"
	put(file, file+".sha256", "", true, archive(arch, "./bandwidth", "./bridge", "./dhcp", "./host-local", "./loopback", "./portmap"))
}

func TestUpstreamForBothArchitectures(t *testing.T) {
	site := newSite(t)
	s := resolver(t, site.url)
	wants, pins := must.Get(Wants(upstreamImage, nil)), map[string]lock.Component{}
	for _, arch := range []string{"amd64", "arm64"} {
		site.publish(arch)
		placed := 0
		for _, w := range wants {
			if w.Gap(pins[w.Name], arch) == "" {
				t.Errorf("%s counts as locked for %s before it is", w.Name, arch)
			}
			got, pin, err := s.Obtain(t.Context(), w, pins[w.Name], arch)
			if err != nil {
				t.Fatal(err)
			}
			pins[w.Name] = pin
			entries := got.HostEntries()
			if last := entries[len(entries)-1]; last.Path != "/usr/share/doc/"+w.Name+"/copyright" {
				t.Errorf("%s has no licence", w.Name)
			}
			for _, e := range entries[:len(entries)-1] {
				placed++
				if data := must.Get(e.Content.ReadAll()); !bytes.HasSuffix(data, []byte(path.Base(e.Path))) || runnable(e.Content, arch, true) != nil {
					t.Errorf("%s for %s is %q", e.Path, arch, data)
				}
			}
		}
		if placed != 15 {
			t.Errorf("placed %d programs", placed)
		}
	}

	// The lock is enough for the cache, with no network.
	s.Download.Offline = true
	for _, w := range wants {
		_, pin, err := s.Obtain(t.Context(), w, pins[w.Name], "amd64")
		if err != nil || !reflect.DeepEqual(pin, pins[w.Name]) || w.Gap(pin, "amd64")+w.Gap(pin, "arm64") != "" {
			t.Errorf("%s: %+v, %v", w.Name, pin, err)
		}
	}
	if refs := UpstreamImages(wants); refs["pause"] != "registry.k8s.io/pause:3.10.1" || refs["coredns"] != "registry.k8s.io/coredns/coredns:v1.14.6" ||
		refs["kube-proxy"] != "registry.k8s.io/kube-proxy:v1.35.4" || len(refs) != 6 {
		t.Errorf("the images are %v", refs)
	}
}

func TestAReleaseThatChangedIsRefused(t *testing.T) {
	site := newSite(t)
	w := want(t, upstreamImage, Kubernetes)
	_, _, err := resolver(t, site.url).Obtain(t.Context(), w, lock.Component{}, "amd64")
	if says(t, err, "kubernetes 1.35.4", "check the version"); !errors.Is(err, manifests.ErrInput) {
		t.Error("a version that does not exist is not wrong input")
	}

	site.publish("amd64")
	_, pin, _ := resolver(t, site.url).Obtain(t.Context(), w, lock.Component{}, "amd64")
	const kubelet = "dl.k8s.io/release/v1.35.4/bin/linux/amd64/kubelet"
	other := program("amd64", "other")
	site.files.Store(kubelet, other)
	if _, _, err := resolver(t, site.url).Obtain(t.Context(), w, lock.Component{}, "amd64"); !errors.Is(err, download.ErrChecksum) {
		t.Errorf("against its published checksum: %v", err)
	}
	site.files.Store(kubelet+".sha256", []byte(hexOf(other)))
	if _, _, err := resolver(t, site.url).Obtain(t.Context(), w, pin, "amd64"); !errors.Is(err, download.ErrChecksum) {
		t.Errorf("against the lock: %v", err)
	}
}
