package rootfs

import (
	"fmt"

	"github.com/kiln/kiln/layers/tree"
)

// microcodeList names the initrd's microcode, so that the root hash, which names an image, changes with it.
const microcodeList = "/usr/share/kiln/microcode.sha256"

// takeMicrocode moves it out of the tree, since Debian's kernels load it only from the initrd.
func (r *Root) takeMicrocode() error {
	var list []byte
	take := func(pattern string) (files []tree.Content) {
		for _, e := range r.Tree.Glob(pattern) {
			if isFile(e) {
				files, list = append(files, e.Content), fmt.Appendf(list, "%x  %s\n", e.Content.SHA256, e.Path)
			}
			r.Tree.Remove(e.Path)
		}
		return files
	}
	r.Intel, r.AMD = take("/usr/lib/firmware/intel-ucode/??-??-??*"), take("/usr/lib/firmware/amd-ucode/microcode_amd*.bin")
	if list == nil {
		return nil
	}
	return r.Tree.Add(file(microcodeList, list))
}
