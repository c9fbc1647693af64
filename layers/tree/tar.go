package tree

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"slices"
	"strings"
)

// The most that one archive may hold.
const (
	maxEntries = 200_000
	maxBytes   = 8 << 30
)

// Store keeps the bytes of one file somewhere.
type Store func(io.Reader) (Content, error)

// ReadTar returns the entries of a tar stream, in its order. It refuses names
// that are absolute or hold "..", links that climb out of the tree, and more
// than 200,000 entries or 8 GiB.
func ReadTar(r io.Reader, origin string, store Store) ([]Entry, error) {
	var (
		entries []Entry
		total   int64
		files   = map[string]Content{}
		archive = tar.NewReader(r)
	)
	for count := 1; ; count++ {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// Checksums are compared at the very end of a stream, past tar's padding.
			if _, err := io.Copy(io.Discard, io.LimitReader(r, maxBytes-total)); err != nil {
				return nil, fmt.Errorf("%s: %w", origin, err)
			}
			return entries, nil
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", origin, err)
		}
		if count > maxEntries || h.Size > maxBytes-total {
			return nil, fmt.Errorf("%s: an archive may hold at most %d entries and %d GiB", origin, maxEntries, maxBytes>>30)
		}
		total += max(h.Size, 0)
		if h.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		e, err := fromHeader(h)
		if err == nil {
			e.Content, err = contentOf(e, files, archive, store)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %.200q: %w", origin, h.Name, err)
		}
		if e.Origin = origin; e.Path != "/" {
			entries = append(entries, e)
		}
	}
}

func contentOf(e Entry, files map[string]Content, r io.Reader, store Store) (c Content, err error) {
	switch e.Kind {
	case File:
		c, err = store(r)
	case Hardlink:
		var ok bool
		if c, ok = files[e.Target]; !ok {
			err = fmt.Errorf("a hard link to %s, which is not an earlier file of the archive", e.Target)
		}
	default:
		return c, nil
	}
	files[e.Path] = c
	return c, err
}

var tarKinds = map[byte]Kind{
	tar.TypeReg: File, tar.TypeDir: Dir, tar.TypeSymlink: Symlink, tar.TypeLink: Hardlink,
	tar.TypeChar: CharDevice, tar.TypeBlock: BlockDevice, tar.TypeFifo: FIFO,
}

func fromHeader(h *tar.Header) (e Entry, err error) {
	kind, ok := tarKinds[h.Typeflag]
	if !ok {
		return e, fmt.Errorf("entries of type %q are not supported", h.Typeflag)
	}
	for _, n := range []int64{int64(h.Uid), int64(h.Gid), h.Devmajor, h.Devminor} {
		if n < 0 || n > math.MaxUint32 {
			return e, fmt.Errorf("the owner or device number %d is out of range", n)
		}
	}
	e = Entry{Kind: kind, Mode: uint32(h.Mode & 0o7777), UID: uint32(h.Uid), GID: uint32(h.Gid)}
	if e.Path, err = rooted(h.Name); err != nil {
		return e, err
	}
	switch kind {
	case Hardlink:
		e.Target, err = rooted(h.Linkname)
	case Symlink:
		e.Target, e.Mode = h.Linkname, 0o777
		err = CheckLink(e.Path, e.Target)
	case CharDevice, BlockDevice:
		e.Major, e.Minor = uint32(h.Devmajor), uint32(h.Devminor)
	}
	return e, err
}

func rooted(name string) (string, error) {
	if path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
		return "", errors.New(`names in an archive must be relative and free of ".."`)
	}
	p := path.Join("/", name)
	return p, checkPath(p)
}

// CheckLink refuses a symlink at name that climbs above the root. An absolute
// target is fine: it starts from the tree's root.
func CheckLink(name, target string) error {
	if target == "" || len(target) > maxPath || strings.ContainsRune(target, 0) {
		return fmt.Errorf("%.60q is not a usable target for a symlink", target)
	}
	from := path.Dir(name)
	if path.IsAbs(target) {
		from = "/"
	}
	if to := path.Join("."+from, target); to == ".." || strings.HasPrefix(to, "../") {
		return fmt.Errorf("the symlink to %s leaves the tree", target)
	}
	return nil
}
