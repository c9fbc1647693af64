package main

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/manifests"
)

func TestAClusterWithAMistakeGoesOn(t *testing.T) {
	const manifest = "{apiVersion: kiln/v1, name: demo, cluster: {featureGates: {Gone: true}, node: {kubelet: {config: {maxpods: 50}}}}}"
	f := formWith(t, manifest)
	desired, err := f.plane.Poll(t.Context(), "")
	if f.check(err); string(desired.Machine.Kubelet.Config["maxpods"]) != "50" {
		t.Errorf("the node is given %v", desired.Machine.Kubelet.Config)
	}
	f.prints(`(?s)demo: running.*mistake in the manifest: cluster.featureGates.Gone.*maxpods.*kiln apply`, "status")
	f.prints(`server: https:`, "kubeconfig")
	if err := f.execute(t.Context(), io.Discard, io.Discard, "apply"); !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), "maxPods") {
		t.Errorf("apply gave %v", err)
	}

	// The store that a restore makes is served, whatever the file beside it says by then.
	restored := served{t, filepath.Join(t.TempDir(), "cluster.yaml")}
	f.check(os.WriteFile(restored.file, []byte(manifest), 0o600))
	restored.prints(`The backup is in place`, "restore", f.backUp(""), "--identity", f.identity, "--yes")
	f.check(os.WriteFile(restored.file, []byte("{apiVersion: kiln/v1, name: demo}"), 0o600))
	restored.await(restored.background("serve", "--listen", "127.0.0.1:0"), "msg=serving")
	restored.prints(`(?s)"kind": "manifest".*maxPods`, "status", "--json")

	f.check(os.WriteFile(f.file, []byte("{apiVersion: kiln/v1, name: demo}"), 0o600))
	f.prints(``, "apply", "--yes", "--no-wait")
	if status := f.prints(`demo: `, "status"); bytes.Contains(status, []byte("mistake")) {
		t.Errorf("after the apply:\n%s", status)
	}
}

// The rendezvous does not know which etcd the image has.
func TestStatusTrustsOtherComponents(t *testing.T) {
	f := formWith(t, `{apiVersion: kiln/v1, name: demo, image: {components: {etcd: {version: 3.6.17}}},
		cluster: {etcd: {args: {experimental-memory-mlock: true}}, node: {kubelet: {config: {maxpods: 50}}}}}`)
	if status := f.prints(`maxpods`, "status"); bytes.Contains(status, []byte("mlock")) {
		t.Errorf("got\n%s", status)
	}
}
