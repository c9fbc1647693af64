// Package chart downloads Helm charts, and has Helm render them.
package chart

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/builder/source/registry"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/manifests/addon"
)

const (
	maxArchive = 16 << 20
	maxIndex   = 64 << 20
)

// Fetch returns a chart that is not on this machine, and its pin. If was pins the same chart, it must have the same bytes.
func Fetch(ctx context.Context, c *registry.Client, spec addon.Spec, was lock.Chart) (archive tree.Content, pin lock.Chart, err error) {
	pin = lock.Chart{Version: spec.Version, Origin: sha256.Sum256(fmt.Appendf(nil, "%q", []string{spec.Repository, spec.Chart, spec.Version}))}
	pinned := was.Origin == pin.Origin
	if cached, ok := c.Download.Cache.Get(was.Archive); pinned && ok {
		archive = cached
	} else if ref, oci := strings.CutPrefix(spec.Chart, "oci://"); oci {
		// A tag cannot hold a plus.
		archive, err = c.Chart(ctx, ref+":"+strings.ReplaceAll(spec.Version, "+", "_"), maxArchive)
	} else {
		archive, err = fromRepository(ctx, c, spec)
	}
	if pin.Archive = archive.SHA256; err == nil && pinned && pin.Archive != was.Archive {
		err = fmt.Errorf("%w: %s %s is now %s, and the lock says %s; if you trust the change, accept it with `kiln lock --update`",
			download.ErrChecksum, spec.Chart, spec.Version, pin.Archive, was.Archive)
	}
	return archive, pin, err
}

type release struct {
	Version, Digest string
	URLs            []string
}

func fromRepository(ctx context.Context, c *registry.Client, spec addon.Spec) (tree.Content, error) {
	base, err := url.Parse(spec.Repository)
	if err != nil {
		return tree.Content{}, err
	}
	base = base.JoinPath("index.yaml")
	r, err := lookUp(ctx, c.Download, base.String(), spec)
	if err != nil {
		return tree.Content{}, err
	}
	at, err := base.Parse(r.URLs[0])
	switch {
	case err == nil && at.Scheme == "oci":
		return c.Chart(ctx, at.Host+at.Path, maxArchive)
	case err != nil || at.Scheme != "https" && at.Scheme != base.Scheme:
		return tree.Content{}, fmt.Errorf("the repository's index puts the chart at %s, which is not an https URL", download.Redact(r.URLs[0]))
	}
	data, err := c.Download.Read(ctx, at.String(), maxArchive)
	if err != nil {
		return tree.Content{}, err
	}
	return c.Download.Cache.PutChecked(bytes.NewReader(data), func(got lock.Digest) error {
		if r.Digest != "" && strings.TrimPrefix(r.Digest, "sha256:") != got.Hex() {
			return fmt.Errorf("%w: %s is %s, and the repository's index says %.80q", download.ErrChecksum, download.Redact(at.String()), got, r.Digest)
		}
		return nil
	})
}

func lookUp(ctx context.Context, d *download.Client, address string, spec addon.Spec) (release, error) {
	text, err := d.Read(ctx, address, maxIndex)
	if err != nil {
		return release{}, err
	}
	var index struct{ Entries map[string]yaml.Node }
	var releases []release
	if err = yaml.Unmarshal(text, &index); err == nil {
		entry := index.Entries[spec.Chart]
		err = entry.Decode(&releases)
	}
	if err != nil || index.Entries == nil {
		return release{}, manifests.Inputf("%s is not the index of a chart repository; give the URL that helm repo add would take", download.Redact(address))
	}
	releases = slices.DeleteFunc(releases, func(r release) bool { return len(r.URLs) == 0 })
	if len(releases) == 0 {
		return release{}, manifests.Inputf("%s has no chart named %q; check the name", download.Redact(spec.Repository), spec.Chart)
	}
	i := slices.IndexFunc(releases, func(r release) bool {
		return strings.TrimPrefix(r.Version, "v") == strings.TrimPrefix(spec.Version, "v")
	})
	if i < 0 {
		return release{}, manifests.Inputf("%s has no version %s of %s; name one that it has, such as %.40q", download.Redact(spec.Repository), spec.Version, spec.Chart, releases[0].Version)
	}
	return releases[i], nil
}
