// Package registry pulls container images and charts into the cache, with the client in
// builder/oci. What is pulled by its digest once is never asked for again.
package registry

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/manifests"
)

// Client pulls. Only Download is required.
type Client struct {
	Download *download.Client
	// Keychain gives logins. Without one every pull is anonymous.
	Keychain authn.Keychain
	// Mirrors holds, by registry, the HOST or HOST/PATH to ask in its place.
	Mirrors map[string]string
}

// Names returns what containerd and the kubelet call an image: its name with
// the tag, or with the digest, or both if the reference has both.
func Names(ref string) ([]string, error) {
	tagged, digest, byDigest := strings.Cut(ref, "@")
	tag, err := name.NewTag(tagged)
	if err == nil && byDigest {
		_, err = name.NewDigest(ref)
	}
	if err != nil {
		return nil, manifests.Inputf("%q is not an image's name: write it as REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:DIGEST", ref)
	}
	repository := tag.Context().Name()
	if tag.RegistryStr() == name.DefaultRegistry {
		repository = "docker.io/" + tag.RepositoryStr()
	}
	var names []string
	if !byDigest || strings.HasSuffix(tagged, ":"+tag.TagStr()) {
		names = append(names, repository+":"+tag.TagStr())
	}
	if byDigest {
		names = append(names, repository+"@"+digest)
	}
	return names, nil
}

// Resolve returns the digest that a reference stands for now.
func (c *Client) Resolve(ctx context.Context, ref string) (lock.Digest, error) {
	src, version, err := c.locate(ref)
	if err != nil {
		return lock.Digest{}, err
	}
	if strings.Contains(ref, "@") {
		return lock.ParseDigest(version)
	}
	manifest, err := src.download(ctx, version)
	if err != nil {
		return lock.Digest{}, fmt.Errorf("looking up %s: %w", ref, err)
	}
	return manifest.SHA256, nil
}

// locate returns the repository of a reference, at its registry's mirror, and its digest or else its tag.
func (c *Client) locate(ref string) (src *source, version string, err error) {
	names, err := Names(ref)
	if err != nil {
		return nil, "", err
	}
	host, rest, _ := strings.Cut(names[len(names)-1], "/")
	located, err := name.ParseReference(cmp.Or(c.Mirrors[host], host) + "/" + rest)
	if err != nil {
		return nil, "", manifests.Inputf("the mirror of %s: %w", host, err)
	}
	return &source{client: c, name: located.Context()}, located.Identifier(), nil
}
