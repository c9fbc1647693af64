package backup

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"reflect"
	"testing"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

// FuzzVerify puts its input in the place of each layer in turn, since no
// mutation of a whole file gets past age. Whatever passes must be fit to restore.
func FuzzVerify(f *testing.F) {
	identity := must.Get(age.GenerateX25519Identity())
	lock, key := Lock{identity.Recipient()}, Key{identity}
	packer := must.Get(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1)))
	seal := func(data []byte) []byte {
		var b bytes.Buffer
		w := must.Get(age.Encrypt(&b, lock...))
		must.Get(w.Write(data))
		return must.Get(&b, w.Close()).Bytes()
	}

	contents, _ := sample()
	sum := sha256.Sum256([]byte("data"))
	snapshot := append([]byte("data"), sum[:]...)
	contents.SnapshotSize = int64(len(snapshot))
	var b bytes.Buffer
	file := must.Get(&b, Write(&b, lock, contents, bytes.NewReader(snapshot))).Bytes()
	packed := must.Get(io.ReadAll(must.Get(age.Decrypt(bytes.NewReader(file), key...))))
	archive := must.Get(must.Get(zstd.NewReader(nil)).DecodeAll(packed, nil))
	for _, seed := range [][]byte{file, packed, archive, bytes.Replace(archive, []byte(`"version":1`), []byte(`"version":0`), 1)} {
		f.Add(seed)
	}

	f.Fuzz(func(t *testing.T, data []byte) {
		for _, file := range [][]byte{data, seal(data), seal(packer.EncodeAll(data, nil))} {
			c, _, err := Verify(bytes.NewReader(file), key)
			if err != nil {
				if !errors.Is(err, manifests.ErrInput) {
					t.Fatalf("%v is not wrong input", err)
				}
				continue
			}
			_, snapshot, err := Open(bytes.NewReader(file), key)
			var again bytes.Buffer
			if err == nil {
				err = Write(&again, lock, c, snapshot)
			}
			if err != nil {
				t.Fatalf("it passed, and cannot be copied: %v", err)
			}
			got, _, err := Verify(&again, key)
			if err != nil || got.Version != c.Version || !bytes.Equal(got.Keys, c.Keys) || !reflect.DeepEqual(got.Records, c.Records) {
				t.Fatalf("%+v reads back as %+v (%v)", c, got, err)
			}
		}
	})
}
