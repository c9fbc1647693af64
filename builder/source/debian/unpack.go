package debian

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/builder/source/meter"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

const (
	parallelDownloads = 8
	// Each holds a window of 8 MiB or more, and further ones would only wait for the kernel's package.
	parallelUnpacks = 4
	maxControl      = 1 << 20
)

// Unpacked is a package's content.
type Unpacked struct {
	lock.Package
	// Entries are in the package's own order, with "package NAME" as their origin.
	Entries []tree.Entry
	// Control is the text of its control file.
	Control string
	// Scripts has those of preinst, config, postinst and templates that it has.
	Scripts map[string]tree.Content
}

// Replaces reports whether the package may overwrite another's files.
func (u Unpacked) Replaces(other lock.Package) bool {
	for p := range paragraphs(u.Control) {
		for _, replaced := range parseRelations(p.get("Replaces")) {
			if replaced[0].name == other.Name && replaced[0].allows(other.Version) {
				return true
			}
		}
	}
	return false
}

// Unpack returns the content of each pin, in their order. A package is
// downloaded and unpacked once; after that only its list of entries is read.
func (a *Archive) Unpack(ctx context.Context, pins []lock.Package) ([]Unpacked, error) {
	var (
		out      = make([]Unpacked, len(pins))
		cores    = semaphore.NewWeighted(int64(min(runtime.GOMAXPROCS(0), parallelUnpacks)))
		progress = unpacking{archive: a, packages: len(pins), count: meter.Count{Unit: meter.Bytes}}
		order    = make([]int, len(pins))
	)
	for i := range order {
		order[i] = i
		progress.count.Total += pins[i].Size
	}
	// The largest first, so that the kernel does not run on alone at the end.
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(pins[j].Size, pins[i].Size) })
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDownloads + parallelUnpacks)
	for _, i := range order {
		group.Go(func() error {
			entries, err := a.Download.Cache.Entries(ctx, "deb 1 "+pins[i].SHA256.Hex(), func(store tree.Store) ([]tree.Entry, error) {
				progress.announce()
				return a.unpack(ctx, pins[i], cores, store)
			})
			if err == nil {
				out[i], err = newUnpacked(pins[i], entries)
			}
			if err != nil {
				return fmt.Errorf("package %s: %w", pins[i], err)
			}
			progress.add(pins[i].Size)
			return nil
		})
	}
	return out, group.Wait()
}

// unpacking is the progress of Unpack, which says nothing while the cache has everything.
type unpacking struct {
	archive  *Archive
	packages int

	mu        sync.Mutex
	announced bool
	count     meter.Count
}

func (u *unpacking) announce() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.announced {
		u.announced = true
		u.archive.say("fetching and unpacking %d packages", u.packages)
	}
}

func (u *unpacking) add(size int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.count.Done += size; u.announced && u.archive.Count != nil {
		u.archive.Count(u.count)
	}
}

func (a *Archive) unpack(ctx context.Context, p lock.Package, cores *semaphore.Weighted, store tree.Store) (entries []tree.Entry, err error) {
	deb, err := a.Fetch(ctx, p)
	if err != nil {
		return nil, err
	}
	if err := cores.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer cores.Release(1)
	err = cache.Consume(deb, func(r io.Reader) error {
		entries, err = readDeb(r, func(r io.Reader) (tree.Content, error) {
			if err := ctx.Err(); err != nil {
				return tree.Content{}, err
			}
			return store(r)
		})
		return err
	})
	return entries, err
}

func newUnpacked(p lock.Package, entries []tree.Entry) (Unpacked, error) {
	u, origin := Unpacked{Package: p, Scripts: map[string]tree.Content{}}, "package "+p.Name
	for _, e := range entries {
		switch {
		case e.Origin == dataMember:
			e.Origin = origin
			u.Entries = append(u.Entries, e)
		case e.Path == "/preinst", e.Path == "/config", e.Path == "/postinst", e.Path == "/templates":
			u.Scripts[e.Path[1:]] = e.Content
		case e.Path == "/control" && e.Content.Size <= maxControl:
			text, err := e.Content.ReadAll()
			if err != nil {
				return u, err
			}
			u.Control = strings.TrimSpace(string(text)) + "\n"
		}
	}
	// The SBOM is made from the pins, so they must not be able to misname a file.
	var found []string
	for control := range paragraphs(u.Control) {
		found = append(found, control.get("Package")+" "+control.get("Version"))
	}
	if !slices.Equal(found, []string{p.String()}) {
		return u, fmt.Errorf("the file with its digest calls itself %q; if the lock was edited, run `kiln lock --update`", found)
	}
	return u, nil
}

// Fetch returns a pin's .deb file.
func (a *Archive) Fetch(ctx context.Context, p lock.Package) (tree.Content, error) {
	if !wellFormed(p) {
		return tree.Content{}, manifests.Inputf("its entry in the lock is malformed; run `kiln lock --update`")
	}
	if !a.knows(p.Archive) {
		return tree.Content{}, manifests.Inputf("it comes from %q, which image.debian.sources does not list; run `kiln lock`", p.Archive)
	}
	var urls []string
	for _, root := range a.roots(p) {
		// Some object stores read a plus as a space.
		urls = append(urls, root+"/"+strings.NewReplacer("%", "%25", "+", "%2B", " ", "%20", "?", "%3F", "#", "%23").Replace(p.Path))
	}
	content, err := a.fetchAny(ctx, download.File{SHA256: p.SHA256, Size: p.Size}, urls)
	switch {
	case !errors.Is(err, download.ErrNotFound):
	case isDebian(p.Archive) && !a.Mirror.Dated:
		err = fmt.Errorf("%w: mirrors drop old versions. Take it from Debian's snapshot archive (KILN_DEBIAN_MIRROR=%s), "+
			"build from a bundle, or move to current versions with `kiln lock --update`", err, snapshotWord)
	default:
		err = fmt.Errorf("%w: build from a bundle, or move to current versions with `kiln lock --update`", err)
	}
	return content, err
}

// roots returns the places where a pin's file may be.
func (a *Archive) roots(p lock.Package) (roots []string) {
	if source, ok := a.source(p.Archive); ok {
		return []string{strings.TrimRight(source.URL, "/")}
	}
	// A snapshot is taken some hours after the index that it holds was made.
	if listed, err := time.Parse(stampLayout, p.Listed); err == nil && a.Mirror.Dated {
		for _, later := range []time.Duration{24 * time.Hour, 6 * time.Hour, 7 * 24 * time.Hour} {
			roots = append(roots, a.Mirror.root(p.Archive, listed.Add(later)))
		}
	}
	return append(roots, a.Mirror.root(p.Archive, a.Now))
}
