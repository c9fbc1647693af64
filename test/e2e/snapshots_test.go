//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
)

// describeImage prints all that an image's files are, as they are unpacked in a namespace.
// A link has the time at which it was made.
const describeImage = `mkdir -p /run/look
ctr -n "$1" images mount "$2" /run/look >/dev/null
(
	cd /run/look
	tar --sort=name --mtime=@0 --xattrs -c * | tar --numeric-owner --xattrs --xattrs-include='security.*' -tvv
	find * ! -type l -printf '%T@ %p\n' | sort
	find * -type f -exec cksum {} + | sort
)
ctr -n "$1" images unmount --rm /run/look >/dev/null`

// layersAreUnpackedRight has containerd unpack, and so check, the layers that kiln-boot unpacked in its place.
func layersAreUnpackedRight(t *testing.T, p *harness.Project) {
	const node = "control-plane-1"
	log := p.Exec(node, "journalctl", "--unit", "kiln-boot")
	if !strings.Contains(log, "for want of dm-verity") {
		t.Errorf("nothing has checked the layers:\n%s", log)
	}
	if strings.Count(log, "unpacked the layer") < 4 || strings.Contains(log, "for containerd to unpack") {
		t.Errorf("kiln-boot should have unpacked the base, Kubernetes, CoreDNS and etcd:\n%s", log)
	}
	kept := p.Exec(node, "sh", "-ec", `for s in $(ctr -n k8s.io snapshots list | grep Committed | cut -d ' ' -f 1); do ctr -n k8s.io snapshots label "$s"; done`)
	if strings.Contains(kept, "gc.root") {
		t.Errorf("a snapshot would outlive its images:\n%s", kept)
	}
	baked, err := osimage.ParseContents([]byte(p.Exec(node, "cat", osimage.ContentsPath)))
	harness.Must(t, err)
	for name, holds := range map[string]string{osimage.Proxy: "link to", osimage.CoreDNS: "security.capability", osimage.Etcd: "etcdutl"} {
		image, _ := baked.Image(name)
		p.Exec(node, "sh", "-ec", `ctr -n k8s.io images export --local - "$1" | ctr -n again images import --local -`, "sh", image.Ref)
		got := p.Exec(node, "sh", "-ec", describeImage, "sh", "k8s.io", image.Ref)
		want := p.Exec(node, "sh", "-ec", describeImage, "sh", "again", image.Ref)
		if got != want || !strings.Contains(got, holds) {
			t.Errorf("%s should hold %q. kiln-boot unpacked\n%s\nand containerd\n%s", name, holds, got, want)
		}
		p.Exec(node, "ctr", "-n", "again", "images", "remove", image.Ref)
	}
}
