package bundle

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/need"
	"github.com/kiln/kiln/test/registry"
)

func targetIn(r *registry.Registry, prefix string) Target {
	return Target{r.Host + "/" + prefix, oci.Access{
		CA: must.Get(os.ReadFile(r.CAFile)), Login: oci.Login{Username: registry.Username, Password: registry.Password},
		Retry: oci.Retry{Attempts: 2, Pause: time.Millisecond, Stall: time.Minute},
	}}
}

func pushTo(t *testing.T, f *File, to Target, key *cosign.PublicKey) (oci.Stats, error) {
	var transfer oci.Transfer
	_, err := f.Push(t.Context(), to, key, &transfer, func(string) {}, func(string) {})
	return transfer.Stats(), err
}

// holds reads every entry back.
func holds(t *testing.T, to Target, f *File) {
	t.Helper()
	for _, e := range f.Entries {
		src := must.Get(to.Open(e.Repository))
		root := must.Get(oci.Get(t.Context(), src, e.Tag))
		_, blobs, err := oci.Walk(t.Context(), src, root)
		ok(t, errors.Join(err, new(oci.Transfer).Blobs(t.Context(), src, checker{f}, blobs)))
		if root.Digest() != e.Digest {
			t.Errorf("%s is %s", e.Name(), root.Digest())
		}
	}
}

func lacks(t *testing.T, to Target, repository, tag string) {
	t.Helper()
	if _, err := must.Get(to.Open(repository)).Manifest(t.Context(), tag); !errors.Is(err, oci.ErrNotFound) {
		t.Errorf("%s:%s is there: %v", repository, tag, err)
	}
}

func TestPush(t *testing.T) {
	const size = 300_000
	site, key := registry.Start(t), newKey(t)
	path := write(t, small(key, 1, size))
	first := open(t, path)

	t.Run("nothing is sent of a bundle that is refused", func(t *testing.T) {
		to := targetIn(site, "refused")
		_, err := pushTo(t, first, to, newKey(t).Public)
		fails(t, err, "another key signed it")
		whole := must.Get(os.ReadFile(path))
		whole[bytes.Index(whole, noise(1, size))]++
		ok(t, os.WriteFile(path+"2", whole, 0o600))
		_, err = pushTo(t, open(t, path+"2"), to, key.Public)
		fails(t, err, "is damaged")
		lacks(t, to, "app.example/team/web", "1")
	})
	t.Run("an update needs its base", func(t *testing.T) {
		to, second := targetIn(site, "updated"), update(t, key, path, size)
		_, err := pushTo(t, open(t, second), to, key.Public)
		fails(t, err, "holds only what is new", to.Prefix+" lacks that one")
		lacks(t, to, "app.example/team/api", "1")
		must.Get(pushTo(t, first, to, key.Public))
		must.Get(pushTo(t, open(t, second), to, key.Public))
		holds(t, to, open(t, second))

		to = targetIn(site, "both")
		must.Get(pushTo(t, open(t, second, path), to, key.Public))
		holds(t, to, open(t, second))
	})
	t.Run("a second run finishes after the registry died", func(t *testing.T) {
		to := targetIn(site, "site/prod")
		site.KillAfter(size * 5 / 2)
		_, err := pushTo(t, first, to, key.Public)
		fails(t, err, "is not available", "run this again")
		site.Restart()
		lacks(t, to, "kiln/demo", "latest")
		if stats := must.Get(pushTo(t, first, to, key.Public)); stats.Skipped < size || stats.Moved == 0 {
			t.Errorf("the second run: %+v", stats)
		}
		holds(t, to, first)
		pushed := must.Get(to.Open("kiln/demo"))
		ok(t, key.Public.Verify(t.Context(), pushed, must.Get(pushed.Manifest(t.Context(), "latest"))))

		fetch := RegistryBlobSource(must.Get(cache.Open(t.TempDir())), must.Get(to.Open(InputsRepository)), to.Prefix)
		if got := must.Get(fetch(t.Context(), sha256.Sum256(noise(3, size)))); got.Size != size {
			t.Errorf("the input has %d bytes", got.Size)
		}
		_, err = fetch(t.Context(), lock.Digest{1})
		fails(t, err, to.Prefix+" does not hold it")
	})
}

func TestPushToARegistryThatKnowsOnlyStandardTypes(t *testing.T) {
	const size = 1000
	site, key := registry.StartWithTokens(t), newKey(t)
	site.Limit(registry.GitLab)
	to, f := targetIn(site, "site"), open(t, write(t, small(key, 1, size)))
	image := must.Get(f.Push(t.Context(), to, key.Public, &oci.Transfer{}, func(string) {}, func(string) {}))
	for _, e := range f.Entries {
		if e.Kind == Signature {
			continue
		}
		src := must.Get(to.Open(e.Repository))
		tagged := must.Get(oci.Get(t.Context(), src, e.Tag))
		root, _, err := oci.Unwrap(t.Context(), src, tagged)
		if err != nil || root.Digest() != e.Digest || e.Kind == Inputs && tagged.Digest() == e.Digest || e.Kind == Image && tagged.Digest() != image {
			t.Errorf("%s is %s in %s: %v", e.Name(), root.Digest(), tagged.Digest(), err)
		}
	}
	stock := RegistryBlobSource(must.Get(cache.Open(t.TempDir())), must.Get(to.Open(InputsRepository)), to.Prefix)
	if got := must.Get(stock(t.Context(), sha256.Sum256(noise(3, size)))); got.Size != size {
		t.Errorf("the input has %d bytes", got.Size)
	}
}

func TestServe(t *testing.T) {
	const size = 5000
	base := write(t, small(nil, 1, size))
	f := open(t, update(t, nil, base, size), base)
	login, missed := oci.Login{Username: "nodes", Password: "secret"}, make(chan string, 10)
	server := httptest.NewServer(must.Get(f.Registry(t.Context(), login, func(r *http.Request) { missed <- r.URL.Path })))
	defer server.Close()
	host := server.Listener.Addr().String()
	holds(t, Target{host, oci.Access{Login: login, PlainHTTP: true}}, f)

	layer := "/v2/app.example/team/web/blobs/" + digest.FromBytes(noise(2, size)).String()
	for _, c := range []struct {
		method, path, password, bytes string
		status                        int
		body                          string
	}{
		{"GET", layer, "secret", "bytes=100-199", 206, string(noise(2, size)[100:200])},
		{"GET", layer, "secret", "bytes=5000-", 416, ""},
		{"GET", layer, "wrong", "", 401, "UNAUTHORIZED"},
		{"DELETE", layer, "secret", "", 405, "UNSUPPORTED"},
		{"POST", "/v2/kiln/demo/blobs/uploads/", "secret", "", 405, "UNSUPPORTED"},
		{"GET", strings.Replace(layer, "blobs", "manifests", 1), "secret", "", 404, "MANIFEST_UNKNOWN"},
		{"GET", strings.Replace(layer, "app.example/team/web", "kiln/demo", 1), "secret", "", 404, "BLOB_UNKNOWN"},
		{"GET", "/v2/absent/manifests/1", "secret", "", 404, "NAME_UNKNOWN"},
		{"GET", "/v2/kiln/demo/tags/list", "secret", "", 200, `{"name":"kiln/demo","tags":["latest"]}`},
		{"GET", "/v2/_catalog?n=1&last=app.example/team/api", "secret", "", 200, `["app.example/team/web"]`},
	} {
		req := must.Get(http.NewRequestWithContext(t.Context(), c.method, server.URL+c.path, nil))
		req.SetBasicAuth("nodes", c.password)
		req.Header.Set("Range", c.bytes)
		resp, err := server.Client().Do(req)
		if err != nil {
			t.Fatal(err)
		}
		body := must.Get(io.ReadAll(resp.Body))
		resp.Body.Close()
		if resp.StatusCode != c.status || !strings.Contains(string(body), c.body) || c.status == 206 && len(body) != 100 {
			t.Errorf("%s %s: %s %.100q", c.method, c.path, resp.Status, body)
		}
	}
	if len(missed) != 2 {
		t.Errorf("%d requests were told as missed", len(missed))
	}
	skopeo := exec.Command(need.Tool(t, "skopeo"), "--insecure-policy", "copy", "--src-tls-verify=false", "--src-creds", "nodes:secret",
		"docker://"+host+"/app.example/team/api:1", "dir:"+t.TempDir())
	if out, err := skopeo.CombinedOutput(); err != nil {
		t.Errorf("skopeo: %v\n%s", err, out)
	}
}
