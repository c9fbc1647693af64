// Package builder turns a manifest into a lock, and the two into an image.
package builder

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/kiln/kiln/builder/secureboot"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/component"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/builder/source/registry"
	"github.com/kiln/kiln/manifests"
)

// Options are what a build takes from the machine and the command line. Of
// them only Arch, Signer, and Self through the lock, reach the image's bytes.
type Options struct {
	// Dir is the manifest's folder, which holds the lock.
	Dir  string
	Arch string
	// Locked refuses to change the lock, and Offline to use the network.
	Locked, Offline bool
	// From, if not nil, gives the locked inputs in place of Go, the mirrors and the registries.
	From download.Stock
	// Signer, if not nil, signs the disk for Secure Boot.
	Signer *secureboot.Signer

	Cache    *cache.Cache
	Mirror   debian.Mirror
	Keychain authn.Keychain
	Go       gobuild.Host
	Self     component.Self
	// Now is when the archive's signatures must be valid.
	Now      time.Time
	Progress Progress
}

// Progress hears how a build goes.
type Progress struct {
	// Phase is called as each phase starts.
	Phase func(string)
	// Note says how far the phase has come. It is called often.
	Note func(string)
	Warn func(string)
}

// sources are the ways to an image's inputs.
type sources struct {
	Options
	img      manifests.Image
	download *download.Client
	registry *registry.Client
	goTool   func() (*gobuild.Tool, error)
	// identity stands for the code of this Kiln, in the keys of what that code made.
	identity cache.Digest
	// unpackEarly is set when an image is to follow the pins.
	unpackEarly bool
}

func newSources(ctx context.Context, img manifests.Image, o Options) (sources, error) {
	if o.Arch != "amd64" && o.Arch != "arm64" {
		return sources{}, manifests.Inputf("Kiln builds for amd64 and arm64, and not for %q", o.Arch)
	}
	identity, err := identify(ctx, o)
	if err != nil {
		return sources{}, err
	}
	d := &download.Client{Cache: o.Cache, Offline: o.Offline || o.From != nil, From: o.From}
	o.Go.Offline = d.Offline
	return sources{
		Options: o, img: img, download: d, identity: identity,
		registry: &registry.Client{Download: d, Keychain: o.Keychain, Mirrors: map[string]string{component.UpstreamRegistry: img.Upstream.Registry}},
		goTool:   sync.OnceValues(func() (*gobuild.Tool, error) { return gobuild.Find(ctx, o.Go) }),
	}, nil
}

// identify hashes the running program, once for as long as its file stays the same.
func identify(ctx context.Context, o Options) (cache.Digest, error) {
	info, err := os.Stat(o.Self.Executable)
	if err != nil {
		return cache.Digest{}, err
	}
	return cache.Memo(ctx, o.Cache, fmt.Sprintln("executable", o.Self, info.Size(), info.ModTime().UnixNano()), func() (cache.Digest, error) {
		f, err := os.Open(o.Self.Executable)
		if err != nil {
			return cache.Digest{}, err
		}
		defer f.Close()
		return digestOf(f)
	})
}

func digestOf(r io.Reader) (cache.Digest, error) {
	h := sha256.New()
	_, err := io.CopyBuffer(h, struct{ io.Reader }{r}, make([]byte, 1<<20))
	return cache.Digest(h.Sum(nil)), err
}

// mend runs work again when it meets damage in the cache.
func (s sources) mend(ctx context.Context, work func() error) error {
	runs := 0
	return cache.Mend(func() error {
		switch runs++; runs {
		case 2:
			s.Progress.Warn("an entry of the cache was damaged; making it again")
		case 3:
			// Each run finds only one, and a disk that spoilt two may have spoilt hundreds.
			s.Progress.Phase("Checking the whole cache, since another entry was damaged")
			if err := s.Cache.Scrub(ctx); err != nil {
				return err
			}
		}
		return work()
	})
}

// withoutMirrors is the part of the image's section that decides its bytes.
func (s sources) withoutMirrors() manifests.Image {
	img := s.img
	img.Debian.Mirror, img.Debian.SecurityMirror, img.Upstream = "", "", manifests.Upstream{}
	return img
}

func (s sources) archive(arch string) *debian.Archive {
	return &debian.Archive{
		Download: s.download, Mirror: s.Mirror, Sources: s.img.Debian.Sources, Arch: arch, Now: s.Now,
		Progress: func(step string) { s.Progress.Phase("Debian: " + step) },
	}
}

func (s sources) supply(images *imagePins) component.Supply {
	return component.Supply{
		Cache: s.Cache, Download: s.download, Go: s.goTool, ImageFiles: images.files,
		Dir: s.Dir, Mirror: s.img.Upstream.Files, Phase: s.Progress.Phase, Note: s.Progress.Note,
	}
}
