package component

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

// program has the headers of an executable, and then its name.
func program(arch, name string, segments ...elf.ProgType) []byte {
	h := elf.Header64{Machine: uint16(machines[arch]), Phoff: 64, Phnum: uint16(len(segments))}
	copy(h.Ident[:], elf.ELFMAG)
	b := must.Get(binary.Append(nil, binary.LittleEndian, h))
	for _, segment := range segments {
		b = must.Get(binary.Append(b, binary.LittleEndian, elf.Prog64{Type: uint32(segment)}))
	}
	return append(b, name...)
}

// archive holds a program at each path, or a symlink where it is written "path>target".
func archive(arch string, paths ...string) []byte {
	var b bytes.Buffer
	zipped := gzip.NewWriter(&b)
	w := tar.NewWriter(zipped)
	for _, path := range paths {
		if name, target, ok := strings.Cut(path, ">"); ok {
			must.Get(0, w.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}))
			continue
		}
		content := program(arch, path)
		must.Get(0, w.WriteHeader(&tar.Header{Name: path, Mode: 0o755, Size: int64(len(content))}))
		must.Get(w.Write(content))
	}
	must.Get(0, w.Close())
	must.Get(0, zipped.Close())
	return b.Bytes()
}

func hexOf(data []byte) string { return lock.Digest(tree.Bytes(data).SHA256).Hex() }

// site is a server on loopback, with its files by path.
type site struct {
	url   string
	files sync.Map
}

func newSite(t *testing.T) *site {
	s := &site{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if data, ok := s.files.Load(r.URL.Path[1:]); ok {
			_, _ = w.Write(data.([]byte))
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// resolver has an empty cache and no go command.
func resolver(t *testing.T, mirror string) Resolver {
	c := must.Get(cache.Open(t.TempDir()))
	return Resolver{
		Cache: c, Download: &download.Client{Cache: c, Backoff: 1}, Dir: t.TempDir(), Mirror: mirror,
		Go:    func() (*gobuild.Tool, error) { return nil, gobuild.ErrNoGo },
		Phase: func(string) {}, Note: func(string) {},
	}
}

func want(t *testing.T, img manifests.Image, name string) Want {
	t.Helper()
	for _, w := range must.Get(Wants(img, nil)) {
		if w.Name == name {
			return w
		}
	}
	t.Fatalf("%s is not wanted", name)
	return Want{}
}

func says(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("want an error with %q, got %v", part, err)
		}
	}
}
