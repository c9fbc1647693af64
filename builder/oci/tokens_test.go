package oci

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/registry"
)

var siteLogin = Login{Username: registry.Username, Password: registry.Password}

func inSite(site *registry.Registry, login Login) *Repository {
	ca, err := os.ReadFile(site.CAFile)
	must.Do(err)
	r, err := NewRepository(Reference{Host: site.Host, Repository: "os/kiln"}, Access{CA: ca, Login: login, Retry: Retry{3, time.Millisecond, time.Minute}})
	must.Do(err)
	return r
}

func TestDockerRegistryWithTokens(t *testing.T) {
	site := registry.StartWithTokens(t)
	set, doc := image()
	const pull, push = "repository:os/kiln:pull", "repository:os/kiln:push,pull"
	wantTokens := func(do func(), want ...string) {
		t.Helper()
		if got := slices.Compact(site.Tokens(do)); !slices.Equal(got, want) {
			t.Errorf("it asked for %q, want %q", got, want)
		}
	}
	wantTokens(func() {
		r := inSite(site, siteLogin)
		_, err := r.Manifest(t.Context(), "v1")
		wantError(t, err, "os/kiln:v1 was not found")
		must.Do(new(Transfer).Copy(t.Context(), set, r, doc, "v1"))
	}, pull, push)

	reader := inSite(site, Login{Username: registry.Reader, Password: registry.Password})
	wantTokens(func() {
		got, err := Get(t.Context(), reader, "v1")
		must.Do(err)
		must.Do(new(Transfer).Copy(t.Context(), reader, serve(t, Access{}, memoryRegistry().ServeHTTP), got))
		if there, err := reader.Has(t.Context(), set.AddBlob("a/b", []byte("{}"))); !there || got.Digest() != doc.Digest() {
			t.Errorf("the reader got %s: %v", got.Digest(), err)
		}
	}, pull)
	wantError(t, reader.PutManifest(t.Context(), "v2", doc), `refuses the login "reader"; check the password, and see that this user may use os/kiln`)

	// A node must not come to depend on a login that Docker has stored.
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	stored := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, site.Host, base64.StdEncoding.EncodeToString([]byte(registry.Username+":"+registry.Password)))
	must.Do(os.WriteFile(filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json"), []byte(stored), 0o600))
	for login, want := range map[Login]string{{Username: registry.Username, Password: "wrong"}: `refuses the login "site"`, {}: "asks for a login"} {
		_, err := inSite(site, login).Manifest(t.Context(), "v1")
		wantError(t, err, want)
	}
}

func TestATokenExpiresDuringAnUpload(t *testing.T) {
	t.Parallel()
	site := registry.StartWithTokens(t)
	set, doc := image()
	site.ExpireTokensAfter(largeBlob / 2)
	tokens := site.Tokens(func() {
		must.Do((&Transfer{Parallel: 1}).Copy(t.Context(), set, inSite(site, siteLogin), doc, "v1"))
	})
	if len(tokens) < 2 {
		t.Errorf("no token was renewed: %q", tokens)
	}
}

func TestATokenExpiresDuringADownloadThatBreaks(t *testing.T) {
	t.Parallel()
	site, set := registry.StartWithTokens(t), &Set{}
	// More than the sockets hold, so that its end has not been sent when the registry restarts.
	data := noise(1, 24<<20)
	d := set.AddBlob("a/b", data)
	must.Do(inSite(site, siteLogin).PutBlob(t.Context(), d, func() (io.ReadCloser, error) { return Open(t.Context(), set, d) }))
	site.ExpireTokensAfter(1 << 20)
	var got bytes.Buffer
	traffic := site.Traffic(func() {
		blob, err := Open(t.Context(), inSite(site, siteLogin), d)
		must.Do(err)
		defer blob.Close()
		_, err = io.CopyN(&got, blob, 4<<20)
		must.Do(err)
		site.Restart()
		if renewed := site.Tokens(func() { _, err = io.Copy(&got, blob) }); len(renewed) != 1 {
			t.Errorf("it asked for the tokens %q", renewed)
		}
		must.Do(err)
	})
	if !bytes.Equal(got.Bytes(), data) || traffic > d.Size+3<<20 {
		t.Errorf("got %d bytes, with %d on the wire", got.Len(), traffic)
	}
}
