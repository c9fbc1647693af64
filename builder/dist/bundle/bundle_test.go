package bundle

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
)

func TestTheSameContentsGiveTheSameBytes(t *testing.T) {
	key := newKey(t)
	reversed := small(key, 1, 4000)
	slices.Reverse(reversed.Items)
	reversed.Items = append(reversed.Items, reversed.Items[0])
	if !bytes.Equal(must.Get(os.ReadFile(write(t, small(key, 1, 4000)))), must.Get(os.ReadFile(write(t, reversed)))) {
		t.Error("two runs differ")
	}
}

// The file in testdata must never be written again: it stands for the bundles that sites keep.
func TestFormat1Opens(t *testing.T) {
	f := open(t, "testdata/format1.kiln")
	ok(t, f.Verify(t.Context(), nil, &oci.Transfer{}))
	if len(f.Entries) != 4 || f.Entries[0].Name() != "app.example/team/web:1" || f.Entries[0].Origin != "app.example" || f.Entries[3].Kind != Image {
		t.Errorf("got %+v", f.Entries)
	}
}

func TestTarAndSkopeoReadABundle(t *testing.T) {
	path, dir := write(t, small(nil, 1, 4000)), t.TempDir()
	run := func(program string, args ...string) string {
		out, err := exec.Command(program, args...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", program, err, out)
		}
		return string(out)
	}
	if said := run(need.Tool(t, "tar"), "-C", dir, "-xf", path, "bin", ProjectName); said != "" || run(dir+"/bin/kiln") != "kiln\n" {
		t.Errorf("tar says %q, or the program is another", said)
	}
	web := open(t, path).Entries[0]
	raw := run(need.Tool(t, "skopeo"), "inspect", "--raw", "oci-archive:"+path+":"+web.Name())
	if (oci.Document{Data: []byte(raw)}).Digest() != web.Digest {
		t.Errorf("skopeo finds %s", raw)
	}
}

func TestEveryCutIsFound(t *testing.T) {
	path := write(t, small(nil, 1, 600))
	for size := must.Get(os.Stat(path)).Size() - 1; size >= block; size = (size - 1) / 128 * 128 {
		ok(t, os.Truncate(path, size))
		fails(t, verify(t, nil, path), "is cut off after", "copy it again")
	}
}

func TestEveryFlippedByteIsFound(t *testing.T) {
	path := write(t, small(newKey(t), 1, 600))
	whole := must.Get(os.ReadFile(path))
	file := must.Get(os.OpenFile(path, os.O_WRONLY, 0))
	defer file.Close()
	for at := 0; at < len(whole); at += 7 {
		must.Get(file.WriteAt([]byte{whole[at] ^ (1 << (at % 4))}, int64(at)))
		if err := verify(t, nil, path); !errors.Is(err, manifests.ErrInput) || !strings.Contains(err.Error(), "damaged") {
			t.Fatalf("byte %d: %v", at, err)
		}
		must.Get(file.WriteAt(whole[at:at+1], int64(at)))
	}
	ok(t, verify(t, nil, path))
}

func TestAKeyRefusesWhatItDidNotSign(t *testing.T) {
	key := newKey(t)
	signed := write(t, small(key, 1, 600))
	ok(t, verify(t, key.Public, signed))
	fails(t, verify(t, newKey(t).Public, signed), "site.kiln", "another key signed it")
	fails(t, verify(t, key.Public, write(t, small(nil, 1, 600))), "is not signed")
}

func TestAProgramThatTheIndexDoesNotListIsRefused(t *testing.T) {
	key := newKey(t)
	path := write(t, small(key, 1, 600))
	whole := must.Get(os.ReadFile(path))
	for name, problem := range map[string]string{"bin/kiln-boot": "does not list bin/kiln-boot", "bin/kiln": "twice", "bin/sh": "did not write"} {
		added := must.Get(os.Create(filepath.Join(t.TempDir(), "added")))
		ok(t, layOut(added, []member{{name: name, digest: oci.Document{}.Digest()}}))
		ok(t, added.Close())
		ok(t, os.WriteFile(path, slices.Concat(whole[:len(whole)-trailer], must.Get(os.ReadFile(added.Name()))), 0o600))
		fails(t, verify(t, key.Public, path), problem)
	}
}

func TestOtherFilesAndNewerFormatsAreRefused(t *testing.T) {
	path := write(t, small(nil, 1, 600))
	whole := must.Get(os.ReadFile(path))
	p := must.Get(newPlan(t.Context(), Contents{}))
	p.index.Annotations[versionKey] = "2"
	newer := must.Get(os.Create(path))
	ok(t, errors.Join(p.write(t.Context(), newer, must.Get(p.finish(nil)), nil, &oci.Transfer{}), newer.Close()))
	fails(t, verify(t, nil, path), "has format 2", "tar -xf")

	var other bytes.Buffer
	w := tar.NewWriter(&other)
	ok(t, errors.Join(w.WriteHeader(&tar.Header{Name: "notes"}), w.Close()))
	for _, data := range [][]byte{nil, []byte("name: demo\n"), make([]byte, 4096), noise(1, 4096), other.Bytes(), whole[block:]} {
		ok(t, os.WriteFile(path, data, 0o600))
		fails(t, verify(t, nil, path), "is no bundle")
	}
	fails(t, verify(t, nil, t.TempDir()), "is no bundle")
}

func TestAFailedWriteLeavesTheOldFile(t *testing.T) {
	path := write(t, small(nil, 1, 600))
	before := must.Get(os.ReadFile(path))
	lacking := small(nil, 2, 600)
	lacking.Items[0].Source = &oci.Set{}
	fails(t, Write(t.Context(), path, lacking, &oci.Transfer{}), "kiln/demo:latest", "not found")
	ctx, interrupt := context.WithCancel(t.Context())
	fails(t, Write(ctx, path, small(nil, 2, 600), &oci.Transfer{Progress: func(oci.Stats) { interrupt() }}), "canceled")
	if left := must.Get(os.ReadDir(filepath.Dir(path))); len(left) != 1 || !bytes.Equal(must.Get(os.ReadFile(path)), before) {
		t.Errorf("the folder holds %v, or the file changed", left)
	}
}

func TestSinceLeavesOutWhatTheBaseHas(t *testing.T) {
	const size = 200_000
	key := newKey(t)
	base := write(t, small(key, 1, size))
	second := update(t, key, base, size)
	if got := open(t, second).Size; got > size/3 {
		t.Errorf("the update has %d bytes", got)
	}
	ok(t, verify(t, key.Public, second, base))
	fails(t, verify(t, key.Public, second), "holds only what is new since the bundle "+open(t, base).ID.String()[:19], "--base")

	third := update(t, key, second, size)
	ok(t, verify(t, key.Public, third, base, second))
	fails(t, verify(t, nil, third, second), "since the bundle "+open(t, base).ID.String()[:19])

	store, input := must.Get(cache.Open(t.TempDir())), sha256.Sum256(noise(3, size))
	_, err := open(t, second).BlobSource(store)(t.Context(), input)
	fails(t, err, "holds only what is new", "--from")
	if got := must.Get(must.Get(open(t, second, base).BlobSource(store)(t.Context(), input)).ReadAll()); !bytes.Equal(got, noise(3, size)) {
		t.Error("the input is another")
	}
}

func TestADamagedInputDoesNotReachTheCache(t *testing.T) {
	path, input := write(t, small(nil, 1, 600)), noise(3, 600)
	whole := must.Get(os.ReadFile(path))
	whole[bytes.Index(whole, input)]++
	ok(t, os.WriteFile(path, whole, 0o600))
	store := must.Get(cache.Open(t.TempDir()))
	fetch := open(t, path).BlobSource(store)
	_, err := fetch(t.Context(), sha256.Sum256(input))
	fails(t, err, "site.kiln is damaged")
	if _, kept := store.Get(sha256.Sum256(input)); kept {
		t.Error("the cache holds it")
	}
	_, err = fetch(t.Context(), lock.Digest{1})
	fails(t, err, "does not hold it")
}

func TestContainersKeepTheirNames(t *testing.T) {
	set := &oci.Set{}
	index := v1.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageIndex}
	for _, arch := range []string{"amd64", "s390x"} {
		d := image(set, arch).Descriptor()
		d.Platform = &v1.Platform{OS: "linux", Architecture: arch}
		index.Manifests = append(index.Manifests, d)
	}
	root := oci.Document{MediaType: index.MediaType, Data: must.Get(json.Marshal(index))}
	pin := "@" + root.Digest().String()
	for ref, want := range map[string]struct {
		name      string
		platforms int
	}{
		"nginx":                        {"docker.io/library/nginx:latest", 1},
		"Hub.example:5000/a/b:1" + pin: {"hub.example_5000/a/b:1", 2},
		"hub.example/ab" + pin:         {"hub.example/ab" + pin, 2},
	} {
		item := must.Get(ContainerItem(ref, root, set, []string{"amd64"}))
		f := open(t, write(t, Contents{Items: []Item{item}}))
		if platforms, _, _ := item.Root.Children(); f.Entries[0].Name() != want.name || len(platforms) != want.platforms {
			t.Errorf("%s is %s, with %d platforms", ref, f.Entries[0].Name(), len(platforms))
		}
	}
	_, err := ContainerItem("nginx", root, set, []string{"arm64"})
	fails(t, err, "no image for Linux on arm64")
	twice := Contents{Items: []Item{container("nginx", []byte("a")), container("docker.io/library/nginx", []byte("b"))}}
	fails(t, Write(t.Context(), t.TempDir()+"/b", twice, &oci.Transfer{}), "two different images")
}

func TestAProjectKeepsWhatGitKeeps(t *testing.T) {
	pack := func(private os.FileMode) []byte {
		dir := t.TempDir()
		ok(t, errors.Join(os.MkdirAll(dir+"/layer/.kiln", 0o755&private), os.WriteFile(dir+"/layer/.kiln/keys", nil, 0o600), os.WriteFile(dir+"/secret", nil, 0o600),
			os.WriteFile(dir+"/layer/run", []byte("x"), 0o755&private), os.Symlink("run", dir+"/layer/link")))
		var b bytes.Buffer
		ok(t, Project{Dir: dir, Paths: []string{"layer/run", "layer", "absent"}, Files: map[string][]byte{"cluster.yaml": nil}}.Write(&b))
		return b.Bytes()
	}
	list := exec.Command(need.Tool(t, "tar"), "-tvf", "-")
	list.Stdin = bytes.NewReader(pack(0o700))
	var got []string
	for line := range strings.Lines(string(must.Get(list.Output()))) {
		got = append(got, strings.Fields(line)[0]+" "+strings.Fields(line)[5])
	}
	want := []string{"-rw-r--r-- cluster.yaml", "drwxr-xr-x layer", "lrwxrwxrwx layer/link", "-rwxr-xr-x layer/run"}
	if !slices.Equal(got, want) || !bytes.Equal(pack(0o700), pack(0o777)) {
		t.Errorf("got %q, or the umask counts", got)
	}
}
