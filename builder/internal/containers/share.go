package containers

import (
	"crypto/sha256"

	"github.com/kiln/kiln/layers/tree"
)

// Share turns those of Lay's entries that are programs of the host into hard links.
// The root stores equal files once anyway, but the kernel decompresses and caches each
// by itself: as a link, what the import has read is in memory when kubeadm starts.
func Share(entries []tree.Entry, root *tree.Tree) {
	programs := map[[sha256.Size]byte]string{}
	for _, e := range root.Under("/usr/bin") {
		if e.Kind == tree.File && e.Mode == 0o755 && e.Content.Size >= ownPart {
			programs[e.Content.SHA256] = e.Path
		}
	}
	for i, e := range entries {
		if program, ok := programs[e.Content.SHA256]; ok {
			entries[i].Kind, entries[i].Target = tree.Hardlink, program
		}
	}
}
