package containerd

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"go.etcd.io/bbolt"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/node/repair"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/must"
)

func putBlob(layout, text string) (sum, path string) {
	sum = digest.FromString(text).String()
	path = filepath.Join(layout, must.Get(osimage.BlobName(sum)))
	must.Get(host.WriteFile(path, []byte(text), 0o644))
	return sum, path
}

// newStore has these blobs, in a database that is laid out as containerd's is.
func newStore(t *testing.T, blobs ...string) store {
	s := store{t.TempDir(), repair.Log(t.TempDir()), []string{t.TempDir()}}
	must.Do(os.MkdirAll(filepath.Dir(s.root+metadataDB), 0o755))
	db := must.Get(bbolt.Open(s.root+metadataDB, 0o644, &bbolt.Options{NoSync: true, NoFreelistSync: true}))
	must.Do(errors.Join(db.Update(func(tx *bbolt.Tx) error {
		all := must.Get(tx.CreateBucket([]byte("v1")))
		for i := range 300 {
			must.Do(all.Put(fmt.Append(nil, i), bytes.Repeat([]byte{1}, 200)))
		}
		for _, name := range []string{"k8s.io", "content", "blob"} {
			all = must.Get(all.CreateBucket([]byte(name)))
		}
		for _, text := range blobs {
			sum, _ := putBlob(s.root+contentDir, text)
			b := must.Get(all.CreateBucket([]byte(sum)))
			must.Do(errors.Join(b.Put([]byte("size"), binary.AppendVarint(nil, int64(len(text)))), b.Put([]byte("createdat"), must.Get(time.Now().Add(-time.Hour).MarshalBinary()))))
		}
		return nil
	}), db.Close()))
	return s
}

func TestADamagedDatabaseIsFound(t *testing.T) {
	s := newStore(t)
	sound := must.Get(os.ReadFile(s.root + metadataDB))
	noise := bytes.Repeat([]byte{0x5a}, len(sound))
	for name, text := range map[string][]byte{
		"sound": sound, "empty": nil, "500 bytes": sound[:500], "only its head": sound[:3*4096], "a third": sound[:len(sound)/3],
		"garbage": noise, "a garbled page": bytes.Join([][]byte{sound[:8*4096], noise[:4096], sound[9*4096:]}, nil),
	} {
		must.Do(os.WriteFile(s.root+metadataDB, text, 0))
		if found, err := s.check(true); err != nil || (found == nil) != (name == "sound") {
			t.Errorf("%s: %v, %v", name, found, err)
		}
	}
}

func TestARebuildDeletesOnlyTheStore(t *testing.T) {
	s, loaded := newStore(t, "by hand"), t.TempDir()
	volume := s.root + "/volumes/data.db"
	must.Get(host.WriteFile(volume, []byte("precious"), 0o600))
	must.Get(host.WriteFile(loaded+"/index.json", []byte("{}"), 0o600))
	if found, err := s.check(true); found != nil || err != nil {
		t.Errorf("a volume is taken for damage: %v, %v", found, err)
	}
	must.Do(s.rebuild(damage{s.root, repair.Garbled}, loaded))
	salvaged := filepath.Join(s.root+salvageDir, must.Get(osimage.BlobName(digest.FromString("by hand").String())))
	if left := repair.Glob(s.root + "/*"); len(left) != 2 || !host.Exists(volume) || !host.Exists(salvaged) {
		t.Errorf("it has left %q", left)
	}
}

func TestADamagedBlobIsReplacedOrForgotten(t *testing.T) {
	baked, pulled := strings.Repeat("baked", smallBlob), "pulled"
	s := newStore(t, baked, pulled, "sound")
	putBlob(s.sources[0], baked)
	_, bakedPath := putBlob(s.root+contentDir, baked)
	_, pulledPath := putBlob(s.root+contentDir, pulled)
	must.Do(errors.Join(os.WriteFile(bakedPath, []byte(strings.ToUpper(baked)), 0), os.Truncate(pulledPath, 2)))
	if found, err := s.check(true); found != nil || err != nil {
		t.Fatal(found, err)
	}
	var known int
	must.Get(readDB(s.root+metadataDB, func(tx *bbolt.Tx) {
		known = len(records(blobBucket(tx), func([]byte, *bbolt.Bucket) string { return "any" }))
	}))
	if string(must.Get(os.ReadFile(bakedPath))) != baked || host.Exists(pulledPath) || known != 2 {
		t.Errorf("the blobs are not mended; containerd knows %d", known)
	}
}

func TestADamagedLayerIsFound(t *testing.T) {
	dir := t.TempDir()
	must.Do(os.WriteFile(dir+"/program", make([]byte, 1<<20), 0o755))
	now, old := time.Now(), time.Now().Add(-time.Hour)
	for name, c := range map[string]struct {
		modified, created time.Time
		size              int64
		damaged           bool
	}{
		"just unpacked":   {now, now, 1 << 20, false},
		"a copied disk":   {old, old, 1 << 20, false},
		"from the future": {now.Add(time.Hour), old, 1 << 20, false},
		"written since":   {now, old, 1 << 20, true},
		"lost its data":   {old, now, 2 << 20, true},
	} {
		must.Do(os.Chtimes(dir+"/program", c.modified, c.modified))
		if found := checkUnpacked(dir, record{size: c.size, created: c.created}); (found != nil) != c.damaged {
			t.Errorf("%s: %v", name, found)
		}
	}
}

func TestOnlyImagesFromNoRegistryArePreloaded(t *testing.T) {
	content := t.TempDir()
	var images, blobs string
	var baked osimage.Contents
	for name, labels := range map[string]string{"loaded": "-", "pulled": pulledFrom + "host=app", "baked": pulledFrom + "host=app", "gone": ""} {
		config, _ := putBlob(content, `"`+name+`"`)
		manifest, _ := putBlob(content, `{"config": {"digest": "`+config+`"}}`)
		index, _ := putBlob(content, `{"manifests": [{"digest": "`+digest.FromString("absent").String()+`"}, {"digest": "`+manifest+`"}]}`)
		if images += name + " index " + index + " 1 MiB linux -\n"; labels != "" {
			blobs += index + " 1kB 1s " + labels + "\n"
		}
		if name == "baked" {
			baked.Images = []osimage.Container{{Digest: index}}
		}
	}
	found := preloadedOf(images, blobs, content, baked)
	for _, p := range found {
		if p.Name != "loaded" && p.Name != "baked" || p.ID != digest.FromString(`"`+p.Name+`"`).String() {
			t.Errorf("%s has the ID %s", p.Name, p.ID)
		}
	}
	if len(found) != 2 {
		t.Errorf("found %d", len(found))
	}
}
