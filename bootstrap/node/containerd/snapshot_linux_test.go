package containerd

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/osimage"
)

func TestStackEndsWithTheLastLargeLayer(t *testing.T) {
	base := osimage.Layer{Digest: "sha256:" + strings.Repeat("a", 64), Size: 1}
	large := osimage.Layer{Digest: "sha256:" + strings.Repeat("b", 64), Size: largeLayer + 1}
	// printf 'sha256:aaa... sha256:bbb...' | sha256sum
	const chain = "sha256:ccd722928bd92476ba1745586fed6e45a102504185ad88cd89e01ff116fd146c"
	var got []string
	for _, s := range stack([]osimage.Layer{base, large, base}) {
		got = append(got, s.parent+" < "+s.name)
	}
	if want := []string{" < " + base.Digest, base.Digest + " < " + chain}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if small := stack([]osimage.Layer{base, base}); len(small) > 0 {
		t.Errorf("small layers are not left to containerd: %v", small)
	}
}

func TestWritableDir(t *testing.T) {
	for mounts, want := range map[string]string{
		`[{"Type": "bind", "Source": "/s/1/fs", "Options": ["rw", "rbind"]}]`:                                               "/s/1/fs",
		`[{"Type": "overlay", "Source": "overlay", "Options": ["workdir=/s/2/work", "upperdir=/s/2/fs", "lowerdir=/s/1"]}]`: "/s/2/fs",
		`[{"Type": "ext4", "Source": "/dev/mapper/snap-1"}]`:                                                                "",
		`[]`: "",
	} {
		if got, err := writableDir([]byte(mounts)); got != want || (err == nil) != (want != "") {
			t.Errorf("%s: got %q, %v", mounts, got, err)
		}
	}
}

func TestExtractRefusesWhatItCannotMake(t *testing.T) {
	file := tar.Header{Typeflag: tar.TypeReg, Name: "file", Size: 4, Mode: 0o644, Uid: os.Getuid(), Gid: os.Getgid()}
	outside := file
	outside.Name = "../file"
	for name, c := range map[string]struct {
		header tar.Header
		length int
		fails  bool
	}{
		"a whole file":     {file, 2048, false},
		"half a file":      {file, 514, true},
		"a path outside":   {outside, 2048, true},
		"an unknown entry": {tar.Header{Typeflag: tar.TypeFifo, Name: "file"}, 1536, true},
	} {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		if err := w.WriteHeader(&c.header); err != nil {
			t.Fatal(err)
		}
		archive.WriteString("text")
		archive.Write(make([]byte, 2048))
		// The parts divide the file's text.
		dir, parts := t.TempDir(), []string{filepath.Join(t.TempDir(), "0"), filepath.Join(t.TempDir(), "1")}
		for i, part := range [][]byte{archive.Bytes()[:513], archive.Bytes()[513:c.length]} {
			if err := os.WriteFile(parts[i], part, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if err := extract(dir, parts); (err != nil) != c.fails {
			t.Errorf("%s: %v", name, err)
		}
		if text, _ := os.ReadFile(filepath.Join(dir, "file")); !c.fails && string(text) != "text" {
			t.Errorf("%s: it holds %q", name, text)
		}
	}
}
