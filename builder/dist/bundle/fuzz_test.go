package bundle

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/test/must"
)

// FuzzChangedBundle overwrites a part of a bundle and cuts it. What still verifies must be the same bundle, or say that it is another.
func FuzzChangedBundle(f *testing.F) {
	whole := must.Get(os.ReadFile("testdata/format1.kiln"))
	original := must.Get(Open("testdata/format1.kiln"))
	original.Close()
	f.Add(uint16(0), []byte{}, uint16(0))
	f.Add(uint16(124), []byte("77777777777"), uint16(0))
	f.Add(uint16(1536), []byte(`{"annotations":{"dev.kiln.bundle.version":"1"},"manifests":[{}]}`), uint16(700))
	path := filepath.Join(f.TempDir(), "site.kiln")
	f.Fuzz(func(t *testing.T, at uint16, patch []byte, cut uint16) {
		data := bytes.Clone(whole)
		copy(data[int(at)%len(data):], patch)
		data = data[:len(data)-int(cut)%len(data)]
		ok(t, os.WriteFile(path, data, 0o600))
		opened, err := Open(path)
		if err == nil {
			defer opened.Close()
			err = opened.Verify(t.Context(), nil, &oci.Transfer{})
		}
		if same := bytes.Equal(data, whole); same && err != nil || !same && err == nil && opened.ID == original.ID {
			t.Errorf("unchanged: %t; its check says %v", same, err)
		}
	})
}
