package sbom

import (
	"bufio"
	"context"
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/internal/ordered"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
)

// minProgram is below the size of Go's runtime alone.
const minProgram = 512 << 10

// program is a Go program, as its own build information describes it.
type program struct {
	path    string
	digest  lock.Digest
	modules []module
}

const stdlib = "stdlib"

// module is a Go module, or stdlib.
type module struct{ Path, Version string }

// findPrograms looks into the files themselves, so that it also covers the programs
// of packages, layers and release archives, which the lock knows only by digest.
func findPrograms(ctx context.Context, c *cache.Cache, entries []tree.Entry) ([]program, error) {
	seen := map[lock.Digest]bool{}
	entries = slices.DeleteFunc(slices.Clone(entries), func(e tree.Entry) bool {
		if e.Kind != tree.File || e.Content.Size < minProgram || seen[e.Content.SHA256] {
			return true
		}
		seen[e.Content.SHA256] = true
		return false
	})
	var programs []program
	err := ordered.Map(ctx, slices.Values(entries), func(e tree.Entry) (p program, err error) {
		p = program{path: e.Path, digest: e.Content.SHA256}
		if p.modules, err = cache.Memo(ctx, c, "go modules 1 "+p.digest.Hex(), func() ([]module, error) { return readModules(c, e.Content) }); err != nil {
			return p, fmt.Errorf("looking into %s: %w", e.Path, err)
		}
		return p, nil
	}, func(p program) error {
		if p.modules != nil {
			programs = append(programs, p)
		}
		return nil
	})
	return programs, err
}

// readModules returns nil for anything but a Go program.
func readModules(c *cache.Cache, content tree.Content) (modules []module, err error) {
	err = cache.Consume(content, func(r io.Reader) error {
		peek := bufio.NewReader(r)
		if magic, _ := peek.Peek(len(elf.ELFMAG)); string(magic) != elf.ELFMAG {
			return nil
		}
		parse := func(program io.ReaderAt) error {
			if info, err := buildinfo.Read(program); err == nil {
				modules = listModules(info)
			}
			return nil
		}
		if program, ok := r.(io.ReaderAt); ok {
			return parse(program)
		}
		// ELF needs random access, and a program may be too large for memory.
		dir, err := c.TempDir()
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		f, err := os.Create(filepath.Join(dir, "program"))
		if err != nil {
			return err
		}
		defer f.Close()
		if _, err := io.CopyBuffer(struct{ io.Writer }{f}, struct{ io.Reader }{peek}, make([]byte, 256<<10)); err != nil {
			return err
		}
		return parse(f)
	})
	return modules, err
}

func listModules(info *buildinfo.BuildInfo) []module {
	version, _, _ := strings.Cut(strings.TrimPrefix(info.GoVersion, "go"), " ")
	modules := []module{{stdlib, "v" + version}}
	for _, m := range append(info.Deps, &info.Main) {
		// A replacement by a folder has no version; then the one required is all that is known.
		if m.Replace != nil && strings.HasPrefix(m.Replace.Version, "v") {
			m = m.Replace
		}
		if strings.HasPrefix(m.Version, "v") {
			modules = append(modules, module{m.Path, m.Version})
		}
	}
	return modules
}
