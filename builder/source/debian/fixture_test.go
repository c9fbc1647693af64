package debian

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/test/must"
)

var (
	published = time.Date(2026, 6, 1, 12, 0, 0, 0, time.UTC)
	pgp       = &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA, Time: func() time.Time { return published }}
)

const (
	mainSuite     = "/debian/dists/trixie/"
	updatesSuite  = "/debian/dists/trixie-updates/"
	securitySuite = "/debian-security/dists/trixie-security/"
)

func newKey() (*openpgp.Entity, string) {
	key := must.Get(openpgp.NewEntity("archive", "", "", pgp))
	var public strings.Builder
	w := must.Get(armor.Encode(&public, openpgp.PublicKeyType, nil))
	_ = key.Serialize(w)
	_ = w.Close()
	return key, public.String()
}

// testArchive is a signed apt archive on the loopback interface.
type testArchive struct {
	*Archive
	url string
	key *openpgp.Entity

	mu       sync.Mutex
	files    map[string][]byte
	requests []string
	// cutOnce ends the next answer for a .deb half way.
	cutOnce bool
}

// newTestArchive has the packages in its main suite.
func newTestArchive(t *testing.T, packages ...string) *testArchive {
	key, public := newKey()
	a := &testArchive{key: key, files: map[string][]byte{}}
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	a.url = server.URL
	a.Archive = &Archive{
		Download: &download.Client{Cache: must.Get(cache.Open(t.TempDir())), Backoff: time.Millisecond},
		Mirror:   Mirror{Main: a.url + "/debian", Security: a.url + "/debian-security", From: "the test"},
		Arch:     "amd64", Now: published.Add(time.Hour), keys: []string{public},
	}
	a.publish(mainSuite, packages...)
	a.publish(updatesSuite)
	a.publish(securitySuite)
	return a
}

func (a *testArchive) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.requests = append(a.requests, r.URL.Path)
	switch b, ok := a.files[r.URL.Path]; {
	case !ok:
		http.NotFound(w, r)
	case a.cutOnce && strings.HasSuffix(r.URL.Path, ".deb"):
		a.cutOnce = false
		w.Header().Set("Content-Length", fmt.Sprint(len(b)))
		_, _ = w.Write(b[:len(b)/2])
	default:
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(b))
	}
}

// control turns "name version; Field: value; ..." into a control file.
func control(spec string) (name, version, text string) {
	parts := strings.Split(spec, "; ")
	name, version, _ = strings.Cut(parts[0], " ")
	version = cmp.Or(version, "1")
	return name, version, strings.Join(append([]string{"Package: " + name, "Version: " + version, "Architecture: amd64"}, parts[1:]...), "\n") + "\n"
}

// publish replaces a suite. A folder without dists/ in it is a flat repository.
func (a *testArchive) publish(folder string, packages ...string) {
	root, suite, nested := strings.Cut(strings.TrimSuffix(folder, "/"), "/dists/")
	list := "Packages.gz"
	if nested {
		list = "main/binary-amd64/" + list
	}
	var index string
	for _, spec := range packages {
		name, version, text := control(spec)
		file, content := fmt.Sprintf("pool/%s_%s.deb", name, version), deb(text, "./usr/bin/"+name)
		a.files[root+"/"+file] = content
		index += fmt.Sprintf("%sFilename: %s\nSize: %d\nSHA256: %x\n\n", text, file, len(content), sha256.Sum256(content))
	}
	packed := gzipped([]byte(index))
	a.files[folder+list] = packed
	var signed bytes.Buffer
	w := must.Get(clearsign.Encode(&signed, a.key.PrivateKey, pgp))
	fmt.Fprintf(w, "Codename: %s\nDate: %s\nValid-Until: %s\nAcquire-By-Hash: yes\nSHA256:\n %x %d %s\n", suite,
		published.Format(time.RFC1123), published.AddDate(0, 0, 7).Format(time.RFC1123), sha256.Sum256(packed), len(packed), list)
	_ = w.Close()
	a.files[folder+"InRelease"] = signed.Bytes()
}

func gzipped(b []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(b)
	_ = w.Close()
	return out.Bytes()
}

// deb is a package with one file, which holds the control file's text.
func deb(control, file string) []byte {
	out := []byte("!<arch>\n")
	member := func(name string, content []byte) {
		out = fmt.Appendf(out, "%-16s%-12d%-6d%-6d%-8d%-10d`\n%s%s", name, 0, 0, 0, 644, len(content), content, "\n"[:len(content)%2])
	}
	archive := func(name string) []byte {
		var b bytes.Buffer
		w := tar.NewWriter(&b)
		_ = w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(control))})
		_, _ = w.Write([]byte(control))
		_ = w.Close()
		return gzipped(b.Bytes())
	}
	member("debian-binary", []byte("2.0\n"))
	member("_odd", []byte("x"))
	member("control.tar.gz", archive("./control"))
	member("data.tar.gz", archive(file))
	return out
}

func want(names ...string) Request { return Request{Packages: names} }

func list(packages []lock.Package) string { return strings.Trim(fmt.Sprint(packages), "[]") }

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v\nwant one with %q", err, part)
		}
	}
}
