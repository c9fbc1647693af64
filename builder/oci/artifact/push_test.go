package artifact

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/registry"
)

func inSite(site *registry.Registry, name string) *oci.Repository {
	ca, err := os.ReadFile(site.CAFile)
	must.Do(err)
	r, err := oci.NewRepository(oci.Reference{Host: site.Host, Repository: name}, oci.Access{CA: ca, Login: oci.Login{Username: registry.Username, Password: registry.Password}})
	must.Do(err)
	return r
}

func newKey(t *testing.T) *cosign.PrivateKey {
	file, _ := registry.Key(t)
	text, err := os.ReadFile(file)
	must.Do(err)
	key, err := cosign.ParsePrivateKey(text, nil)
	must.Do(err)
	return key
}

// signed has both architectures, which share a root of so many tiny chunks.
func signed(t *testing.T, key *cosign.PrivateKey, chunks int) (set *oci.Set, index oci.Document, root []byte) {
	set = &oci.Set{}
	var pieces []Chunk
	for i := range chunks {
		piece := fmt.Appendf(nil, "%1000d", i)
		d := set.AddBlob("", piece)
		root, pieces = append(root, piece...), append(pieces, Chunk{d.Size, d.Digest})
	}
	var entries []v1.Descriptor
	for _, arch := range []string{"amd64", "arm64"} {
		c := describe(t, set, arch, root)
		c.Files[Root] = File{c.Files[Root].Size, c.Files[Root].Digest, pieces}
		entry, err := AddManifest(set, c, key)
		must.Do(err)
		entries = append(entries, entry)
	}
	index, err := AddIndex(set, "demo", entries, key)
	must.Do(errors.Join(err, key.Sign(set, "kiln", index.Digest())))
	return set, index, root
}

func wantImage(t *testing.T, src oci.Source, ref string, key *cosign.PublicKey, root []byte) {
	t.Helper()
	for arch, name := range map[string]string{"amd64": Root, "arm64": SBOM} {
		im, err := Open(t.Context(), src, ref, arch, key)
		must.Do(err)
		got, err := im.ReadFile(t.Context(), &oci.Transfer{}, name)
		if err != nil || !bytes.Equal(got, map[string][]byte{Root: root, SBOM: []byte("arm64 sbom")}[name]) {
			t.Errorf("the %s of %s differs: %v", name, arch, err)
		}
	}
}

func TestPushToRegistriesWithLimits(t *testing.T) {
	key := newKey(t)
	for name, c := range map[string]struct {
		limits           registry.Limits
		chunks, warnings int
	}{
		"ECR, a small image": {registry.ECR, 3, 0},
		"ECR":                {registry.ECR, 501, 1},
		"GitLab":             {registry.GitLab, 3, 1},
		"a size alone":       {registry.Limits{Bytes: 33_000}, 250, 1},
		"not cosign's types": {registry.Strictest, 3, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			site := registry.StartWithTokens(t)
			site.Limit(c.limits)
			set, index, root := signed(t, key, c.chunks)
			var warnings []string
			push := Push{&oci.Transfer{}, set, inSite(site, "kiln"), key, func(text string) { warnings = append(warnings, text) }}
			stored, err := push.Run(t.Context(), index, "v1")
			must.Do(err)
			if len(warnings) != c.warnings || (stored == index.Digest()) != (c.warnings == 0) {
				t.Errorf("%s is stored as %s, with the warnings %q", index.Digest(), stored, warnings)
			}
			wantImage(t, push.To, stored.String(), key.Public, root)
			if _, err := push.To.Manifest(t.Context(), cosign.Tag(stored)); (err == nil) != (c.warnings < 2) {
				t.Errorf("cosign's signature: %v", err)
			}
			if _, err := Open(t.Context(), push.To, "v1", "", newKey(t).Public); !errors.Is(err, cosign.ErrUnverified) {
				t.Errorf("with another key: %v", err)
			}
			if c.chunks > 3 {
				return
			}

			push.Transfer = &oci.Transfer{}
			if again, err := push.Run(t.Context(), index, "v1"); again != stored || push.Transfer.Stats().Moved != 0 {
				t.Errorf("the same push again gave %s, %s: %v", again, push.Transfer.Stats(), err)
			}
			// A tool that copies a tag, like a registry that collects garbage, goes by the manifests alone.
			tagged, err := oci.Get(t.Context(), push.To, "v1")
			must.Do(errors.Join(err, new(oci.Transfer).Copy(t.Context(), push.To, inSite(site, "copy"), tagged, "v1")))
			wantImage(t, inSite(site, "copy"), "v1", key.Public, root)
		})
	}
}

func TestAWrapperVouchesForNothing(t *testing.T) {
	key := newKey(t)
	set, index, _ := signed(t, key, 1)
	set.AddBlob("", index.Data)
	other, forged, _ := signed(t, newKey(t), 1)
	for want, c := range map[string]struct{ version, root string }{
		"another key signed it": {"1", set.AddBlob("", forged.Data).Digest.String()},
		"use a newer Kiln":      {"2", index.Digest().String()},
		"no SHA-256 digest":     {"1", "../v1"},
		"was not found":         {"1", other.AddBlob("", []byte("absent")).Digest.String()},
	} {
		wrapper := fmt.Appendf(nil, `{"annotations": {"dev.kiln.wrapper.version": %q, "dev.kiln.wrapper.root": %q}}`, c.version, c.root)
		set.AddManifest(oci.Document{MediaType: v1.MediaTypeImageIndex, Data: wrapper}, "v1")
		if _, err := Open(t.Context(), set, "v1", "", key.Public); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
