package component

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/builder/source/meter"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// Resolver is the means to obtain components.
type Resolver struct {
	Cache    *cache.Cache
	Download *download.Client
	// Go finds the go command. It is called only when there is something to compile or to resolve.
	Go func() (*gobuild.Tool, error)
	// ImageFiles returns the files of a container image, which it pins.
	ImageFiles func(ctx context.Context, ref, arch string) ([]tree.Entry, error)
	// Dir is the manifest's folder.
	Dir string
	// Mirror is image.upstream.files.
	Mirror string
	// Phase announces slow work, and Note says what it waits for.
	Phase, Note func(string)
	// Task hears of the go command's work.
	Task meter.Watcher

	// compiling, if not nil, lets one component compile at a time.
	compiling *semaphore.Weighted
}

// Obtain returns the component and its pin. What the given pin covers is
// checked against it and stays; the rest is pinned afresh.
func (s Resolver) Obtain(ctx context.Context, w Want, was lock.Component, arch string) (Obtained, lock.Component, error) {
	pin := w.pin(was)
	var (
		files map[string]tree.Content
		err   error
	)
	_, pinned := pin.Programs[arch]
	switch {
	case pinned && s.Download.From != nil && w.Source != lock.SourceKiln:
		files, err = s.asLocked(ctx, w, pin.Programs[arch])
	case w.Source == lock.SourceGo:
		if pin.Go == nil {
			pin.Go, err = s.resolve(ctx, w, was)
		}
		if err == nil {
			files, err = s.compile(ctx, w, *pin.Go, arch)
		}
	case w.Source == lock.SourceUpstream:
		var releases lock.Digests
		files, releases, err = s.upstream(ctx, w, pin.Files[arch], arch)
		if len(releases) > 0 {
			pin.Files = with(pin.Files, arch, releases)
		}
	case w.Source == lock.SourceReplaced:
		files, err = s.replaced(ctx, w, arch)
	case w.Source == lock.SourceKiln:
		files = map[string]tree.Content{w.Name: w.local}
	}
	if err != nil {
		return Obtained{}, was, err
	}

	digests := lock.Digests{}
	for name, content := range files {
		digests[name] = content.SHA256
	}
	// The running Kiln decides which kiln-boot is right, so a rebuilt one moves its pin.
	if locked, ok := pin.Programs[arch]; ok && w.Source != lock.SourceKiln {
		if err := compare(w, pin, locked, digests); err != nil {
			return Obtained{}, was, err
		}
	}
	pin.Programs = with(pin.Programs, arch, digests)

	o := Obtained{Name: w.Name, Version: w.Version, Programs: map[string]tree.Content{}}
	if o.licence, err = s.licence(ctx, w, pin, arch); err != nil {
		return Obtained{}, was, err
	}
	if w.Source == lock.SourceGo {
		pin.Licences = with(pin.Licences, arch, o.licence.SHA256)
	}
	for _, command := range slices.Concat(w.commands(), catalogue[w.Name].optional) {
		// A component may compile to one program for all its commands.
		for _, name := range []string{w.Name, command} {
			if content, ok := files[name]; ok {
				o.Programs[command] = content
			}
		}
	}
	return o, pin, nil
}

// asLocked takes the very programs that the lock names, so their source does not matter.
func (s Resolver) asLocked(ctx context.Context, w Want, locked lock.Digests) (map[string]tree.Content, error) {
	for _, command := range w.commands() {
		if cmp.Or(locked[command], locked[w.Name]) == (lock.Digest{}) {
			return nil, manifests.Inputf("the lock names no program %s for %s; restore it from the bundle's project.tar", command, w.Name)
		}
	}
	programs := map[string]tree.Content{}
	for _, name := range slices.Sorted(maps.Keys(locked)) {
		program, err := s.Download.Fetch(ctx, download.File{SHA256: locked[name]})
		if err != nil {
			return nil, fmt.Errorf("%s of %s %s: %w", name, w.Name, w.Version, err)
		}
		programs[name] = program
	}
	return programs, nil
}

func with[T lock.Digests | lock.Digest](byArch map[string]T, arch string, value T) map[string]T {
	all := map[string]T{}
	maps.Copy(all, byArch)
	all[arch] = value
	return all
}

func compare(w Want, pin lock.Component, locked, got lock.Digests) error {
	for _, name := range slices.Sorted(maps.Keys(got)) {
		// An earlier release took fewer programs from the same pinned file.
		if _, pinned := locked[name]; got[name] == locked[name] || !pinned && slices.Contains(catalogue[w.Name].optional, name) {
			continue
		}
		cause := "the lock was altered"
		if pin.Go != nil {
			cause += fmt.Sprintf(", or a %s that is not Go's own release compiled one of the two", pin.Go.Toolchain)
		}
		return fmt.Errorf("%w: %s of %s %s is %s, and the lock says %s; %s. Restore the lock, or accept this program with `kiln lock --update`",
			download.ErrChecksum, name, w.Name, w.Version, got[name], locked[name], cause)
	}
	return nil
}
