package bundle

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/kiln/kiln/builder/oci"
	"github.com/kiln/kiln/builder/oci/cosign"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/test/must"
	"github.com/kiln/kiln/test/registry"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fails wants one line that holds all the parts.
func fails(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Fatalf("want one line with %q, got: %v", part, err)
		}
	}
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func newKey(t *testing.T) *cosign.PrivateKey {
	private, _ := registry.Key(t)
	return must.Get(cosign.ParsePrivateKey(must.Get(os.ReadFile(private)), nil))
}

func image(set *oci.Set, arch string, layers ...[]byte) oci.Document {
	config := must.Get(json.Marshal(v1.Image{Platform: v1.Platform{OS: "linux", Architecture: arch}}))
	m := v1.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageManifest, Config: set.AddBlob(v1.MediaTypeImageConfig, config)}
	for _, layer := range layers {
		m.Layers = append(m.Layers, set.AddBlob(v1.MediaTypeImageLayerGzip, layer))
	}
	doc := oci.Document{MediaType: m.MediaType, Data: must.Get(json.Marshal(m))}
	set.AddManifest(doc)
	return doc
}

func container(ref string, layers ...[]byte) Item {
	set := &oci.Set{}
	return must.Get(ContainerItem(ref, image(set, "amd64", layers...), set, []string{"amd64"}))
}

// small has one entry of each kind. Of the OS image's two chunks, edition changes one.
func small(key *cosign.PrivateKey, edition byte, size int) Contents {
	set := &oci.Set{}
	root := image(set, "amd64", noise(1, size), noise(100+edition, size/8))
	c := Contents{Key: key, Items: []Item{
		{Entry{Kind: Image, Repository: "kiln/demo", Tag: "latest"}, root, set},
		container("app.example/team/web:1", noise(2, size)),
		must.Get(InputsItem([]tree.Content{tree.Bytes(noise(3, size))}, map[string]tree.Content{
			"bin/kiln": tree.Bytes([]byte("#!/bin/sh\necho kiln\n")), ProjectName: tree.Bytes([]byte{edition}),
		})),
	}}
	if key != nil {
		tag := cosign.Tag(root.Digest())
		must.Get(0, key.Sign(set, "kiln/demo", root.Digest()))
		c.Items = append(c.Items, Item{Entry{Kind: Signature, Repository: "kiln/demo", Tag: tag}, must.Get(set.Manifest(context.Background(), tag)), set})
	}
	return c
}

func write(t *testing.T, c Contents) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "site.kiln")
	ok(t, Write(t.Context(), path, c, &oci.Transfer{}))
	return path
}

func open(t *testing.T, path string, bases ...string) *File {
	t.Helper()
	f, err := Open(path, bases...)
	ok(t, err)
	t.Cleanup(f.Close)
	return f
}

func verify(t *testing.T, key *cosign.PublicKey, path string, bases ...string) error {
	f, err := Open(path, bases...)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Verify(t.Context(), key, &oci.Transfer{})
}

// update follows small's first edition, and adds an image that shares a layer with another.
func update(t *testing.T, key *cosign.PrivateKey, base string, size int) string {
	c := small(key, 2, size)
	c.Since, c.Items = open(t, base), append(c.Items, container("app.example/team/api:1", noise(2, size), noise(4, 100)))
	return write(t, c)
}
