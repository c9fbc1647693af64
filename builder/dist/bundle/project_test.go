package bundle

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/manifests/addon"
	"github.com/kiln/kiln/test/must"
)

func TestAnAddonLosesWhatNoBuildReads(t *testing.T) {
	dir, key := t.TempDir(), "-----BEGIN PRIVATE KEY-----\\n"+strings.Repeat("A", 64)
	want := []string{"addon/.values.yaml", "addon/addon.yaml", "addon/app.yaml", "addon/chart/.helmignore", "addon/chart/files/motd", "layer/.profile"}
	texts := map[string]string{
		"addon/addon.yaml":       "{apiVersion: kiln/v1, chart: ./chart, valuesFiles: [.values.yaml]}",
		"addon/.values.yaml":     `key: "` + key + `"`,
		"addon/chart/files/motd": "-----BEGIN PRIVATE KEY-----\n...",
		"addon/certs/tls.key":    key,
	}
	for _, name := range append([]string{"addon/.env", "addon/chart/.git/config", "addon/certs/tls.key", "addon/password"}, want...) {
		path := filepath.Join(dir, name)
		ok(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(texts[name]), 0o644)))
	}
	// What a link leads to is read, so the site needs it.
	linked, outside := filepath.Join(dir, "addon/app.yaml"), filepath.Join(t.TempDir(), "app.yaml")
	ok(t, errors.Join(os.Rename(linked, outside), os.Symlink(outside, linked)))
	var warned []string
	p := Project{Dir: dir, Paths: []string{"layer"}, Addons: []string{"addon", "addon/.values.yaml"}, Warn: func(text string) { warned = append(warned, text) }}
	for _, name := range must.Get(addon.Open(dir, "./addon")).Unread {
		p.Without = append(p.Without, "addon/"+name)
	}
	var b bytes.Buffer
	ok(t, p.Write(&b))
	var got []string
	r := tar.NewReader(&b)
	for h, err := r.Next(); err == nil; h, err = r.Next() {
		if h.Typeflag == tar.TypeReg {
			got = append(got, h.Name)
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if len(warned) != 1 || !strings.HasPrefix(warned[0], "addon/.values.yaml holds a private key") {
		t.Errorf("it warned %q", warned)
	}
}
