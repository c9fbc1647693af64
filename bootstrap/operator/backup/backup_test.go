package backup

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func sample() (Contents, []byte) {
	// It spans several of age's chunks.
	snapshot := make([]byte, 150<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(snapshot)
	sum := sha256.Sum256(snapshot)
	snapshot = append(snapshot, sum[:]...)
	return Contents{Header{version, "demo", "pin", "1.37.2", noon, int64(len(snapshot))}, []byte("keys"), map[string][]byte{"vault": []byte("secret")}}, snapshot
}

func refused(t *testing.T, file []byte, with Key, text string) {
	t.Helper()
	if _, _, err := Verify(bytes.NewReader(file), with); !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want wrong input with %q", err, text)
	}
}

func TestAnyDamageIsRefused(t *testing.T) {
	identity := must.Get(age.GenerateX25519Identity())
	key := must.Get(ParseKey([]byte("# a comment\n" + identity.String() + "\n")))
	contents, snapshot := sample()
	var b bytes.Buffer
	if err := Write(&b, must.Get(LockFor([]string{identity.Recipient().String()})), contents, bytes.NewReader(snapshot)); err != nil {
		t.Fatal(err)
	}
	file := b.Bytes()
	if got, _, err := Verify(bytes.NewReader(file), key); err != nil || !reflect.DeepEqual(got, contents) {
		t.Fatalf("it reads back as %+v (%v)", got, err)
	}
	if _, stream, err := Open(bytes.NewReader(file), key); err != nil || !bytes.Equal(must.Get(io.ReadAll(stream)), snapshot) {
		t.Fatalf("the snapshot reads back otherwise (%v)", err)
	}
	refused(t, file, Key{must.Get(age.GenerateX25519Identity())}, "is wrong")
	refused(t, file, must.Get(KeyOf("a passphrase")), "is wrong")
	refused(t, append(slices.Clone(file), 0), key, "damaged")
	for at := len(file) - 1; at >= 0; at -= 1 + min(at, len(file)-at)/8 {
		refused(t, file[:at], key, "damaged")
		flipped := slices.Clone(file)
		flipped[at] ^= 1
		refused(t, flipped, key, "")
	}
}

func TestBadSnapshotIsNotWritten(t *testing.T) {
	contents, snapshot := sample()
	lock := Lock{must.Get(age.GenerateX25519Identity()).Recipient()}
	if err := Write(io.Discard, lock, contents, bytes.NewReader(snapshot[:1000])); err == nil {
		t.Error("a short one was written")
	}
	snapshot[5] ^= 1
	if err := Write(io.Discard, lock, contents, bytes.NewReader(snapshot)); err == nil || !strings.Contains(err.Error(), "checksum") {
		t.Errorf("got %v", err)
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	identity := must.Get(age.GenerateX25519Identity())
	const header = `{"version": 2, "taken": ["of another shape"]}`
	var b bytes.Buffer
	sealed := must.Get(age.Encrypt(&b, identity.Recipient()))
	packed := must.Get(zstd.NewWriter(sealed))
	archive := tar.NewWriter(packed)
	err := archive.WriteHeader(&tar.Header{Name: headerEntry, Size: int64(len(header))})
	must.Get(io.WriteString(archive, header))
	if err := errors.Join(err, archive.Close(), packed.Close(), sealed.Close()); err != nil {
		t.Fatal(err)
	}
	refused(t, b.Bytes(), Key{identity}, "format 2")
}

func TestRetentionTouchesOnlyTheClustersOwn(t *testing.T) {
	f := Folder{t.TempDir(), "demo"}
	at := func(hours int) string { return f.Path(noon.Add(time.Duration(hours) * time.Hour)) }
	others := []string{Folder{f.Dir, "demo-2"}.Path(noon), filepath.Join(f.Dir, noon.Format(stamp)), at(-9) + ".copy"}
	for _, path := range append(others, at(-2), at(-1), at(0), at(1)) {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for keep, want := range map[int][]string{1: {at(-2), at(-1), at(1)}, 3: {at(-2)}, 4: {}, 9: {}} {
		if got := must.Get(f.Surplus(keep, noon)); !slices.Equal(got, want) {
			t.Errorf("keeping %d deletes %q, want %q", keep, got, want)
		}
	}
}
