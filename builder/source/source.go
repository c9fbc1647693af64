// Package source pins an image's inputs in the lock, and fetches them. Each package below it knows one kind of input.
package source

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/chart"
	"github.com/kiln/kiln/builder/source/component"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/builder/source/meter"
	"github.com/kiln/kiln/builder/source/registry"
	"github.com/kiln/kiln/manifests"
)

// Options are what a build takes from the machine and the command line. Of
// them only Self, through the lock, reaches the image's bytes.
type Options struct {
	// Dir is the manifest's folder, which holds the lock.
	Dir string
	// Locked refuses to change the lock, and Offline to use the network.
	Locked, Offline bool
	// From, if not nil, gives the locked inputs in place of Go, the mirrors and the registries.
	From download.BlobSource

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
	// Note says what the phase is doing or waits for. It is called often.
	Note func(string)
	Warn func(string)
	// Count says how far the phase has come, and Task hears of compiling and of each download. Both may be nil.
	Count func(meter.Count)
	Task  meter.Watcher
}

// Project is what is to be pinned.
type Project struct {
	Image manifests.Image
	// Dir and Locked are as in Options.
	Dir    string
	Locked bool
	Self   component.Self
}

// Fetchers are the clients that get inputs, one for each kind.
type Fetchers struct {
	Cache    *cache.Cache
	Registry *registry.Client
	// Identity stands for the code of this Kiln, in the keys of what that code made.
	Identity lock.Digest
	Progress Progress

	archive    debian.Archive
	components component.Resolver
	charts     chart.Renderer
}

// Open sets up a build. It asks no server.
func Open(ctx context.Context, img manifests.Image, o Options) (Project, Fetchers, error) {
	identity, err := identify(ctx, o.Cache, o.Self)
	d := &download.Client{Cache: o.Cache, Offline: o.Offline || o.From != nil, From: o.From, Task: o.Progress.Task}
	o.Go.Offline = d.Offline
	return Project{Image: img, Dir: o.Dir, Locked: o.Locked, Self: o.Self}, Fetchers{
		Cache: o.Cache, Identity: identity, Progress: o.Progress,
		Registry: &registry.Client{Download: d, Keychain: o.Keychain, Mirrors: map[string]string{component.UpstreamRegistry: img.Upstream.Registry}},
		archive:  debian.Archive{Download: d, Mirror: o.Mirror, Sources: img.Debian.Sources, Now: o.Now},
		components: component.Resolver{
			Cache: o.Cache, Download: d, Go: sync.OnceValues(func() (*gobuild.Tool, error) { return gobuild.Find(ctx, o.Go) }),
			Dir: o.Dir, Mirror: img.Upstream.Files, Phase: o.Progress.Phase, Note: o.Progress.Note, Task: o.Progress.Task,
		},
		charts: chart.Renderer{Cache: o.Cache, Environ: o.Go.Environ, Offline: o.Offline},
	}, err
}

func (f Fetchers) debian(arch string) *debian.Archive {
	f.archive.Arch, f.archive.Progress = arch, func(step string) { f.Progress.Phase("Debian: " + step) }
	return &f.archive
}

// CheckArch refuses an architecture that Kiln cannot build for.
func CheckArch(arch string) error {
	if arch != "amd64" && arch != "arm64" {
		return manifests.Inputf("Kiln builds for amd64 and arm64, and not for %q", arch)
	}
	return nil
}

// identify hashes the running program, once for as long as its file stays the same.
func identify(ctx context.Context, c *cache.Cache, self component.Self) (lock.Digest, error) {
	info, err := os.Stat(self.Executable)
	if err != nil {
		return lock.Digest{}, err
	}
	return cache.Memo(ctx, c, fmt.Sprintln("executable", self, info.Size(), info.ModTime().UnixNano()), func() (lock.Digest, error) {
		f, err := os.Open(self.Executable)
		if err != nil {
			return lock.Digest{}, err
		}
		defer f.Close()
		return lock.DigestOf(f)
	})
}

// Mend runs work again when it meets damage in the cache.
func Mend(ctx context.Context, c *cache.Cache, progress Progress, work func() error) error {
	runs := 0
	return cache.Mend(func() error {
		switch runs++; runs {
		case 2:
			progress.Warn("an entry of the cache was damaged; making it again")
		case 3:
			// Each run finds only one, and a disk that spoilt two may have spoilt hundreds.
			progress.Phase("Checking the whole cache, since another entry was damaged")
			if err := c.Scrub(ctx); err != nil {
				return err
			}
		}
		return work()
	})
}
