package initrd

import (
	"bytes"
	"testing"

	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/layers/tree"
)

func TestMicrocodeIsWhereTheKernelLooks(t *testing.T) {
	files := func(texts ...string) (list []tree.Content) {
		for _, text := range texts {
			list = append(list, tree.Bytes([]byte(text)))
		}
		return list
	}
	archive, err := Microcode(files("one ", "two"), files("three"))
	fixture.Must(t, err)
	for name, want := range map[string]string{"GenuineIntel.bin": "one two", "AuthenticAMD.bin": "three"} {
		if got := fixture.Pipe(t, archive, "cpio", "-i", "--to-stdout", "kernel/x86/microcode/"+name); string(got) != want {
			t.Errorf("%s holds %q", name, got)
		}
	}
	if at := bytes.Index(archive, []byte("one two")); at%16 != 0 || len(archive)%4 != 0 {
		t.Errorf("Intel's starts at %d, and the next archive at %d", at, len(archive))
	}
	if none, err := Microcode(nil, nil); len(none) > 0 || err != nil {
		t.Errorf("without microcode: %q, %v", none, err)
	}
}
