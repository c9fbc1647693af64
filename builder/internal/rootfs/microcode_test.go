package rootfs

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/layers"
)

func TestMicrocodeLeavesTheRootAndStillChangesIt(t *testing.T) {
	const intel, amd = "/usr/lib/firmware/intel-ucode/06-4f-01", "/usr/lib/firmware/amd-ucode/microcode_amd_fam19h.bin"
	in := Input{Packages: []debian.Unpacked{pkg("microcode", strs{intel: "one", amd: "two"})}}
	line := func(text, name string) string { return fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(text)), name) }
	root := mustBuild(t, in)
	expect(t, root.Tree, strs{intel: "absent", amd: "absent", microcodeList: line("one", intel) + line("two", amd)})

	in.Layers = layers.Set{{Drop: []string{"/usr/lib/firmware/intel-ucode"}}}
	without := mustBuild(t, in)
	expect(t, without.Tree, strs{microcodeList: line("two", amd)})
	if len(root.Intel) != 1 || len(root.AMD) != 1 || len(without.Intel) != 0 {
		t.Errorf("took %v and %v, and after the drop %v", root.Intel, root.AMD, without.Intel)
	}
	expect(t, mustBuild(t, Input{}).Tree, strs{microcodeList: "absent"})
}
