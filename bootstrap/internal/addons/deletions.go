package addons

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
)

// Deletions names the objects that going from old to next deletes. It asks no cluster, so
// it also names those that are kept for having been there before their add-on.
func Deletions(old, next protocol.Addons) (names []string) {
	// Neither an image nor an address decides what an object is called.
	var image osimage.Contents
	for _, name := range builtinImages {
		image.Images = append(image.Images, osimage.Container{Name: name})
	}
	old.NFSServer, next.NFSServer = netip.IPv4Unspecified(), netip.IPv4Unspecified()

	wanted := map[ref]bool{}
	for _, x := range plan(next, image) {
		for _, r := range x.refs() {
			wanted[r.anyVersion()] = true
		}
	}
	had := plan(old, image)
	for _, name := range slices.Sorted(maps.Keys(had)) {
		x := had[name]
		for _, o := range slices.Concat(x.plain, x.chart, x.hooks) {
			l := live{header: header{ObjectMeta: kube.ObjectMeta{Annotations: o.annotations}}, Spec: o.body["spec"]}
			if !wanted[o.anyVersion()] && !l.kept(o.ref) {
				names = append(names, o.String()+", of the add-on "+name+" in "+o.Namespace)
			}
		}
	}
	return names
}

func (r ref) anyVersion() ref { return ref{Kind: r.groupKind(), Namespace: r.Namespace, Name: r.Name} }
