package component

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"path/filepath"
	"slices"

	"github.com/kiln/kiln/builder/internal/unpack"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

func (s Resolver) replaced(ctx context.Context, w Want, arch string) (map[string]tree.Content, error) {
	a, setting := w.replacement.For(arch), "image.components."+w.Name
	if a.OCI != "" {
		entries, err := s.ImageFiles(ctx, a.OCI, arch)
		if err != nil {
			return nil, err
		}
		return pick(w, entries, w.commands(), a.OCI, arch)
	}
	digest, err := lock.ParseDigest(a.SHA256)
	if err != nil {
		return nil, manifests.Inputf("%s is replaced, but not for %s; add %s.arch.%[2]s", w.Name, arch, setting)
	}
	if a.File != "" {
		if !filepath.IsAbs(a.File) {
			if a.File, err = filepath.Abs(filepath.Join(s.Dir, a.File)); err != nil {
				return nil, err
			}
		}
		a.URL = (&url.URL{Scheme: "file", Path: a.File}).String()
	}
	programs, err := s.fetch(ctx, w, download.File{URL: a.URL, SHA256: digest}, w.commands(), arch)
	if errors.Is(err, download.ErrNotFound) {
		err = manifests.Inputf("%s: %w", setting, err)
	}
	return programs, err
}

// fetch returns commands from a file that is an archive of them, or the one program for them all.
func (s Resolver) fetch(ctx context.Context, w Want, f download.File, commands []string, arch string) (map[string]tree.Content, error) {
	return s.once(ctx, fmt.Sprintln("programs in", f.SHA256, slices.Concat(commands, catalogue[w.Name].optional), arch), func() (map[string]tree.Content, error) {
		origin := path.Base(download.Redact(f.URL))
		s.Phase(fmt.Sprintf("Fetching %s %s: %s", w.Name, w.Version, origin))
		file, err := s.Download.Fetch(ctx, f)
		if err != nil {
			return nil, err
		}
		magic, err := head(file, len(elf.ELFMAG))
		if err != nil {
			return nil, err
		}
		var entries []tree.Entry
		if bytes.Equal(magic, []byte(elf.ELFMAG)) {
			if len(commands) > 1 && w.Name != Kubernetes {
				return nil, manifests.Inputf("%s is one program, and %s needs %v; give a tar archive of them", origin, w.Name, commands)
			}
			for _, command := range commands {
				entries = append(entries, tree.Entry{Path: "/" + command, Mode: 0o755, Content: file})
			}
		} else if entries, err = unpack.Tar(file, origin, s.Cache.Put); err != nil {
			if _, local := errors.AsType[*fs.PathError](err); local || errors.Is(err, cache.ErrDamaged) {
				return nil, err
			}
			return nil, manifests.Inputf("%s must be a Linux program or a tar archive: %w", w.Name, err)
		}
		return pick(w, entries, commands, origin, arch)
	})
}

// pick finds each command by its name, in whatever folder.
func pick(w Want, entries []tree.Entry, commands []string, origin, arch string) (map[string]tree.Content, error) {
	files := tree.New()
	for _, e := range entries {
		if err := files.Replace(e); err != nil {
			return nil, err
		}
	}
	programs := map[string]tree.Content{}
	for _, e := range entries {
		command := path.Base(e.Path)
		if !slices.Contains(commands, command) && !slices.Contains(catalogue[w.Name].optional, command) {
			continue
		}
		program, ok := files.Follow(e.Path)
		if !ok || program.Kind != tree.File && program.Kind != tree.Hardlink || program.Mode&0o111 == 0 {
			continue
		}
		if other, twice := programs[command]; twice && other.SHA256 != program.Content.SHA256 {
			return nil, manifests.Inputf("%s holds two different programs named %s; leave one out", origin, command)
		}
		programs[command] = program.Content
	}
	for _, command := range slices.Concat(commands, slices.Sorted(maps.Keys(programs))) {
		program, ok := programs[command]
		if !ok {
			return nil, manifests.Inputf("%s holds no executable named %s; %s needs %v", origin, command, w.Name, commands)
		}
		// An image made around a program has no libraries.
		static := w.Name == Etcd || slices.Contains(catalogue[w.Name].contained, command)
		if err := runnable(program, arch, static); errors.Is(err, cache.ErrDamaged) {
			return nil, err
		} else if err != nil {
			return nil, manifests.Inputf("%s in %s %w", command, origin, err)
		}
	}
	return programs, nil
}

func head(content tree.Content, n int) ([]byte, error) {
	r, err := content.Open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(io.LimitReader(r, int64(n)))
}
