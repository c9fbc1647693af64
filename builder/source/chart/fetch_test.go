package chart

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/builder/source/registry"
	"github.com/kiln/kiln/manifests/addon"
)

func client(t *testing.T) *registry.Client {
	c, err := cache.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return &registry.Client{Download: &download.Client{Cache: c}}
}

func TestFetchFromARepository(t *testing.T) {
	index := fmt.Sprintf(`entries:
  shop:
    - {version: v1.2.0, urls: [all/shop.tgz], digest: "%x"}
    - {version: 1.1.0, urls: [all/shop.tgz], digest: "00"}
    - {version: 1.0.0, urls: ["file:///shop.tgz"]}
`, sha256.Sum256([]byte("archive")))
	server := httptest.NewServer(http.FileServerFS(fstest.MapFS{
		"charts/index.yaml": {Data: []byte(index)}, "charts/all/shop.tgz": {Data: []byte("archive")}, "index.yaml": {Data: []byte("<html>")},
	}))
	defer server.Close()
	spec, c := addon.Spec{Repository: server.URL + "/charts", Chart: "shop", Version: "1.2.0"}, client(t)
	_, pin, err := Fetch(t.Context(), c, spec, lock.Chart{})
	if err != nil || pin.Archive != sha256.Sum256([]byte("archive")) {
		t.Fatalf("got %v, %v", pin, err)
	}
	for want, wrong := range map[string]addon.Spec{
		`no version 9 of shop; name one that it has, such as "v1.2.0"`: {Repository: spec.Repository, Chart: "shop", Version: "9"},

		"no chart named":   {Repository: spec.Repository, Chart: "shoe", Version: "1.2.0"},
		"index says":       {Repository: spec.Repository, Chart: "shop", Version: "1.1.0"},
		"not an https URL": {Repository: spec.Repository + "/", Chart: "shop", Version: "1.0.0"},
		"is not the index": {Repository: server.URL, Chart: "shop", Version: "1.2.0"},
	} {
		if _, _, err := Fetch(t.Context(), c, wrong, pin); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	c.Download.Offline = true
	if _, again, err := Fetch(t.Context(), c, spec, pin); err != nil || again != pin {
		t.Errorf("offline: %v, %v", again, err)
	}
	pin.Archive[0]++
	if _, _, err := Fetch(t.Context(), client(t), spec, pin); !errors.Is(err, download.ErrChecksum) {
		t.Errorf("a chart that was replaced: %v", err)
	}
}
