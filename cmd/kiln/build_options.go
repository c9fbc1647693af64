package main

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/spf13/cobra"

	"github.com/kiln/kiln/builder/source"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/manifests"
)

// sourceFlags are those that lock and build share.
type sourceFlags struct {
	arch            string
	mirror          string
	locked, offline bool
}

func (f *sourceFlags) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.offline, "offline", false, "use the cache and never the network")
	cmd.Flags().StringVar(&f.mirror, "debian-mirror", "", "the Debian mirror's `URL`, or \"snapshot\" (default: KILN_DEBIAN_MIRROR, the manifest, this host's apt sources)")
}

// builderOptions gathers all that a build takes from this machine.
func (g *globals) builderOptions(ctx context.Context, m manifests.Manifest, f sourceFlags, progress source.Progress) (source.Options, error) {
	mirror, err := debian.ChooseMirror(debian.MirrorChoice{Flag: f.mirror, Getenv: os.Getenv, Manifest: m.Image.Debian, Host: os.DirFS("/")})
	if err != nil {
		return source.Options{}, err
	}
	self, err := runningKiln()
	if err != nil {
		return source.Options{}, err
	}
	dir, err := cacheDir()
	if err != nil {
		return source.Options{}, err
	}
	c, err := holdCache(ctx, dir)
	return source.Options{
		Dir: filepath.Dir(g.file), Locked: f.locked, Offline: f.offline,
		Cache: c, Mirror: mirror, Keychain: authn.DefaultKeychain, Self: self, Now: time.Now(), Progress: progress,
		Go: goHost(dir),
	}, err
}

func goHost(cacheDir string) gobuild.Host {
	return gobuild.Host{
		Environ: os.Environ(), Files: os.DirFS("/"),
		Roots: []string{"/usr/local/go", "/usr/lib/go", "/usr/lib/golang"}, Spare: filepath.Join(cacheDir, "v1", "go"),
	}
}
