package initrd

import (
	"bytes"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/internal/fixture"
	"github.com/kiln/kiln/layers/tree"
)

func TestGNUCpioReadsIt(t *testing.T) {
	entries := []tree.Entry{
		{Path: "/", Kind: tree.Dir, Mode: 0o755},
		{Path: "/console", Kind: tree.CharDevice, Mode: 0o600, Major: 5, Minor: 1},
		{Path: "/empty", Mode: 0o644},
		{Path: "/init", Mode: 0o4755, UID: 7, GID: 8, Content: tree.Bytes([]byte("hello"))},
	}
	name := fixture.Create(t, func(f *os.File) error { return writeCpio(f, entries) })
	got := regexp.MustCompile(" +").ReplaceAllString(fixture.Run(t, "cpio", "-itvn", "--quiet", "-F", name), " ")
	want := `drwxr-xr-x 1 0 0 0 .
crw------- 1 0 0 5, 1 console
-rw-r--r-- 1 0 0 0 empty
-rwsr-xr-x 1 7 8 5 init
`
	if got = strings.ReplaceAll(got, " Jan 1 1970", ""); got != want {
		t.Errorf("got\n%s", got)
	}
	dir := t.TempDir()
	fixture.Run(t, "cpio", "-i", "-D", dir, "-F", name, "init")
	if got := fixture.Read(t, dir+"/init"); string(got) != "hello" {
		t.Errorf("the file holds %q", got)
	}
	var again bytes.Buffer
	if fixture.Must(t, writeCpio(&again, entries)); !bytes.Equal(again.Bytes(), fixture.Read(t, name)) {
		t.Error("two runs differ")
	}
}

func TestCpioRefusals(t *testing.T) {
	short := tree.Bytes([]byte("abc"))
	short.Size++
	for want, e := range map[string]tree.Entry{
		"not a regular file": {Path: "/l", Kind: tree.Hardlink, Target: "/missing"},
		"limit of 4 GiB":     {Path: "/f", Content: tree.Content{Size: 1 << 32}},
		"expected 4":         {Path: "/f", Content: short},
	} {
		if err := writeCpio(new(bytes.Buffer), []tree.Entry{e}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
