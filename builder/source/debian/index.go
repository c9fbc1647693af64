package debian

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/kiln/kiln/builder/internal/unpack"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/layers/tree"
)

// maxIndex is about ten times the size of Debian's own, unpacked.
const maxIndex = 512 << 20

var packageName = regexp.MustCompile(`^[a-z0-9][a-z0-9+._-]*$`)

// index returns every package of every suite. Among equal versions the first
// wins, and the main suite, which keeps its files longest, is first.
func (a *Archive) index(ctx context.Context) ([]lock.Package, error) {
	suites, err := a.suites()
	if err != nil {
		return nil, err
	}
	a.say("reading the indexes for %s from %s (%s)", a.Arch, download.Redact(a.Mirror.Main), a.Mirror.From)
	lists, errs := make([][]lock.Package, len(suites)), make([]error, len(suites))
	var reading sync.WaitGroup
	for i, s := range suites {
		reading.Go(func() { lists[i], errs[i] = a.readSuite(ctx, s) })
	}
	reading.Wait()
	// One broken mirror fails every suite; the first says it best.
	return slices.Concat(lists...), cmp.Or(errs...)
}

func (a *Archive) readSuite(ctx context.Context, s suite) (packages []lock.Package, err error) {
	r, err := a.release(ctx, s)
	if err != nil {
		return nil, err
	}
	folders := []string{"."}
	if !s.flat() {
		folders = nil
		for _, component := range s.components {
			folders = append(folders, component+"/binary-"+a.Arch)
		}
	}
	for i, folder := range folders {
		text, err := a.readList(ctx, s, r, folder)
		// A partial mirror of Debian may well carry main alone.
		if errors.Is(err, download.ErrNotFound) && s.exact && i > 0 {
			continue
		}
		if err != nil {
			return nil, err
		}
		listed := ""
		if s.exact {
			listed = r.date.UTC().Format(stampLayout)
		}
		for p := range paragraphs(text) {
			if arch := p.get("Architecture"); arch != a.Arch && arch != "all" {
				continue
			}
			pkg, err := parsePackage(p)
			if err != nil {
				return nil, fmt.Errorf("the index of %s %s: %w", s.archive, s.name, err)
			}
			pkg.Archive, pkg.Listed = s.archive, listed
			packages = append(packages, pkg)
		}
	}
	return packages, nil
}

// readList returns the Packages file of one folder. gzip comes first because it
// unpacks several times faster, and by-hash because it is safe from a mirror
// that is updated between two requests.
func (a *Archive) readList(ctx context.Context, s suite, r release, folder string) (string, error) {
	missing := fmt.Errorf("%s %s lists no %s: %w (%s)", s.archive, s.name, path.Join(folder, "Packages"), download.ErrNotFound, s.hint)
	for _, name := range []string{"Packages.gz", "Packages.xz", "Packages"} {
		file, ok := r.files[path.Join(folder, name)]
		if !ok {
			continue
		}
		urls := []string{s.folder() + path.Join(folder, name)}
		if r.byHash {
			urls = slices.Insert(urls, 0, s.folder()+path.Join(folder, "by-hash/SHA256", file.SHA256.Hex()))
		}
		content, err := a.fetchAny(ctx, file, urls)
		if errors.Is(err, download.ErrNotFound) {
			missing = fmt.Errorf("%w (%s)", err, s.hint)
			continue
		}
		if err != nil {
			return "", err
		}
		var text strings.Builder
		err = cache.Consume(content, func(r io.Reader) error {
			return unpack.Stream(r, func(r io.Reader) error { return copyAtMost(&text, r, maxIndex) })
		})
		if err != nil {
			return "", fmt.Errorf("the index of %s %s: %w", s.archive, s.name, err)
		}
		return text.String(), nil
	}
	return "", missing
}

// fetchAny tries the next URL only if the file is not at the one before.
func (a *Archive) fetchAny(ctx context.Context, file download.File, urls []string) (content tree.Content, err error) {
	for _, file.URL = range urls {
		if content, err = a.Download.Fetch(ctx, file); !errors.Is(err, download.ErrNotFound) {
			break
		}
	}
	return content, err
}

func copyAtMost(w io.Writer, r io.Reader, limit int64) error {
	n, err := io.Copy(w, io.LimitReader(r, limit+1))
	if n > limit {
		return fmt.Errorf("it is larger than the limit of %d MiB", limit>>20)
	}
	return err
}

func parsePackage(p paragraph) (lock.Package, error) {
	pkg := lock.Package{
		Name: p.get("Package"), Version: p.get("Version"), Arch: p.get("Architecture"), Source: p.get("Source"),
		Path:    strings.TrimPrefix(p.get("Filename"), "./"),
		Depends: p.join("Pre-Depends", "Depends"), Conflicts: p.join("Conflicts", "Breaks"), Provides: p.get("Provides"),
	}
	var sizeErr, sumErr error
	pkg.Size, sizeErr = strconv.ParseInt(p.get("Size"), 10, 64)
	pkg.SHA256, sumErr = lock.ParseDigest(p.get("SHA256"))
	if sizeErr != nil || sumErr != nil || !wellFormed(pkg) {
		return lock.Package{}, fmt.Errorf("the package %.80q lacks a proper name, version, file name, size or SHA256", pkg.Name)
	}
	return pkg, nil
}

func wellFormed(p lock.Package) bool {
	return packageName.MatchString(p.Name) && p.Version != "" && p.Size > 0 && fs.ValidPath(p.Path)
}
