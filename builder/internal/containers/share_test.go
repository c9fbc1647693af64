package containers

import (
	"bytes"
	"testing"

	"github.com/kiln/kiln/layers/tree"
)

func TestShareLinksOnlyOrdinaryPrograms(t *testing.T) {
	content := func(b byte) tree.Content { return tree.Bytes(bytes.Repeat([]byte{b}, ownPart)) }
	root := tree.New()
	if err := root.Add(
		tree.Entry{Path: "/usr/bin/kubeadm", Mode: 0o755, Content: content('k')},
		tree.Entry{Path: "/usr/bin/kubelet", Kind: tree.Hardlink, Target: "/usr/bin/kubeadm"},
		tree.Entry{Path: "/usr/bin/sudo", Mode: 0o4755, Content: content('s')},
	); err != nil {
		t.Fatal(err)
	}
	parts := []tree.Entry{{Path: "/k", Content: content('k')}, {Path: "/s", Content: content('s')}, {Path: "/x", Content: content('x')}}
	Share(parts, root)
	if err := root.Add(parts...); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{"/k": "/usr/bin/kubeadm", "/s": "", "/x": ""} {
		if e, _ := root.Get(path); e.Target != want || (e.Kind == tree.Hardlink) != (want != "") {
			t.Errorf("%s is of kind %d and links to %q, want %q", path, e.Kind, e.Target, want)
		}
	}
}
