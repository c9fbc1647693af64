package initrd

import (
	"bytes"
	"path"
	"strings"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/layers/tree"
)

// Microcode returns what must come first in an initrd for the kernel to update the processor as it
// starts: an archive that is not compressed, with each maker's files joined. Without files it is empty.
func Microcode(intel, amd []tree.Content) ([]byte, error) {
	if len(intel)+len(amd) == 0 {
		return nil, nil
	}
	const dir = osimage.MicrocodeDir + "/x86/microcode"
	var entries []tree.Entry
	for _, name := range []string{osimage.MicrocodeDir, path.Dir(dir), dir} {
		entries = append(entries, tree.Entry{Path: name, Kind: tree.Dir, Mode: 0o755})
	}
	for _, maker := range []struct {
		name  string
		files []tree.Content
	}{
		// The processor reads Intel's where it lies, which must be at a multiple of 16 bytes. The name's padding sees to that.
		{"GenuineIntel.bin" + strings.Repeat("\x00", 4), intel},
		{"AuthenticAMD.bin", amd},
	} {
		var joined []byte
		for _, file := range maker.files {
			data, err := file.ReadAll()
			if err != nil {
				return nil, err
			}
			joined = append(joined, data...)
		}
		if len(joined) > 0 {
			entries = append(entries, tree.Entry{Path: dir + "/" + maker.name, Mode: 0o644, Content: tree.Bytes(joined)})
		}
	}
	var archive bytes.Buffer
	err := writeCpio(&archive, entries)
	return archive.Bytes(), err
}
