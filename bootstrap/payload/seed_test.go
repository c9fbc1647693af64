package payload

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/need"
)

func tool(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(need.Tool(t, name), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
	return string(out)
}

// room is what is left for user-data beside the file system's 14 sectors and one of meta-data.
const room = 1<<20 - 15*512

func TestSeedIsReadByTheReferenceTools(t *testing.T) {
	for _, size := range []int{0, 1, 511, 512, 513, 1024, 1025, 70_000, room} {
		path := filepath.Join(t.TempDir(), "seed.img")
		userData := strings.Repeat("0123456789\n", size/11+1)[:size]
		if err := WriteSeed(path, []byte(userData), Meta{InstanceID: "i-1", Hostname: "no"}); err != nil {
			t.Fatal(err)
		}
		// A clean volume gets fsck's banner and its summary, and no line between.
		if out := tool(t, "fsck.vfat", "-n", path); strings.Count(out, "\n") != 2 {
			t.Errorf("size %d: fsck.vfat says\n%s", size, out)
		}
		if got := tool(t, "mtype", "-i", path, "::user-data"); got != userData {
			t.Errorf("size %d: read back %d other bytes", size, len(got))
		}
		if got := tool(t, "mtype", "-i", path, "::meta-data"); got != "instance-id: 'i-1'\nlocal-hostname: 'no'\n" {
			t.Errorf("meta-data = %q", got)
		}
		if got := tool(t, "blkid", "-p", "-o", "export", path); !strings.Contains(got, "\nLABEL=CIDATA\n") || !strings.Contains(got, "\nTYPE=vfat\n") {
			t.Errorf("blkid says\n%s", got)
		}
	}
}

func TestSeedIsReproducibleAndPrivate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "seed.img")
	if err := os.WriteFile(path, []byte("old"), 0o644); err != nil {
		t.Fatal(err)
	}
	write := func(userData []byte) ([]byte, error) {
		failure := WriteSeed(path, userData, Meta{})
		disk, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return disk, failure
	}
	first, _ := write([]byte("a"))
	if second, err := write([]byte("a")); err != nil || !bytes.Equal(first, second) {
		t.Errorf("two runs differ: %v", err)
	}
	if kept, err := write(make([]byte, room+1)); !errors.Is(err, manifests.ErrInput) || !bytes.Equal(first, kept) {
		t.Errorf("too much user-data must be refused and leave the old seed; got %v", err)
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Errorf("stat = %v, %v", info, err)
	}
}

func TestInstanceIDFollowsUserData(t *testing.T) {
	a, _ := MetaData([]byte("a"), Meta{})
	b, _ := MetaData([]byte("b"), Meta{})
	if string(a) != "instance-id: 'kiln-ca978112ca1bbdca'\n" || bytes.Equal(a, b) {
		t.Errorf("meta-data = %q and %q", a, b)
	}
}

func TestSeedsKeepTheirBytes(t *testing.T) {
	for name, want := range map[string]string{"nocloud": "dfe8cf9e90ba7a33", "openstack": "0494df719c2ca625"} {
		platform, _ := ParsePlatform(name)
		disk, err := platform.Seed([]byte("a"), Meta{})
		if got := fmt.Sprintf("%.8x", sha256.Sum256(disk)); err != nil || got != want {
			t.Errorf("%s: %s, %v", name, got, err)
		}
	}
}
