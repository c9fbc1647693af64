package rootfs

import (
	"bytes"
	"cmp"
	"debug/elf"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/layers"
	"github.com/kiln/kiln/layers/tree"
)

// Container returns the root of a small container image: the files of the
// named packages, and of the others only the libraries that those load. Every
// package that gives a file also gives its licence and its entry in dpkg's status.
func Container(packages []debian.Unpacked, names ...string) (*tree.Tree, error) {
	c := closure{from: tree.New(), to: tree.New(), origins: map[string]bool{}}
	for _, dir := range []string{"/bin", "/lib", "/lib64", "/sbin"} {
		for _, t := range []*tree.Tree{c.from, c.to} {
			if err := t.Add(symlink(dir, "usr"+dir, generated), tree.Entry{Path: "/usr" + dir, Kind: tree.Dir, Mode: 0o755, Origin: generated}); err != nil {
				return nil, err
			}
		}
	}
	unwanted := layers.Layer{Drop: []string{"/usr/share/bug", "/usr/share/doc-base", "/usr/share/lintian", "/usr/share/locale", "/usr/share/man", "/usr/lib/systemd"}}
	if err := addPackages(c.from, packages, layers.Set{unwanted}, nil); err != nil {
		return nil, err
	}
	for _, name := range names {
		i := slices.IndexFunc(packages, func(p debian.Unpacked) bool { return p.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("the package %s is not among those given", name)
		}
		for _, e := range packages[i].Entries {
			if e.Kind != tree.Dir {
				c.take(e.Path)
			}
		}
	}
	var used []debian.Unpacked
	for _, p := range packages {
		if c.origins["package "+p.Name] {
			used = append(used, p)
		}
	}
	for _, p := range used {
		c.take(docFolder + p.Name)
		c.take(docFolder + p.Name + "/copyright")
	}
	// iptables has two back ends, and its install script would choose this one.
	if _, ok := c.to.Get("/usr/sbin/xtables-nft-multi"); ok {
		for _, name := range []string{"iptables", "iptables-save", "iptables-restore", "ip6tables", "ip6tables-save", "ip6tables-restore"} {
			c.err = cmp.Or(c.err, c.to.Add(symlink("/usr/sbin/"+name, "xtables-nft-multi", generated)))
		}
	}
	return c.to, cmp.Or(c.err, addStatus(c.to, used, statusPath))
}

// closure copies entries from one tree to another, with all that they need to run.
type closure struct {
	from, to *tree.Tree
	origins  map[string]bool
	err      error
}

func (c *closure) take(name string) {
	e, ok := c.from.Get(name)
	if _, done := c.to.Get(e.Path); !ok || done || c.err != nil {
		return
	}
	c.origins[e.Origin] = true
	if c.err = c.to.Add(detach(c.to, e)); c.err != nil {
		return
	}
	switch {
	case e.Kind == tree.Symlink && path.IsAbs(e.Target):
		c.take(path.Clean(e.Target))
	case e.Kind == tree.Symlink:
		c.take(path.Join(path.Dir(e.Path), e.Target))
	case isFile(e) && (e.Mode&0o111 != 0 || strings.Contains(path.Base(e.Path), ".so")):
		var needs []string
		needs, c.err = c.needs(e)
		for _, library := range needs {
			c.take(library)
		}
	}
}

// needs returns the paths of a program's interpreter and libraries, and nothing for a script.
func (c *closure) needs(e tree.Entry) (paths []string, err error) {
	b, err := e.Content.ReadAll()
	if err != nil || !bytes.HasPrefix(b, []byte(elf.ELFMAG)) {
		return nil, err
	}
	program, err := elf.NewFile(bytes.NewReader(b))
	if err != nil {
		return nil, fmt.Errorf("%s of %s: %w", e.Path, e.Origin, err)
	}
	if section := program.Section(".interp"); section != nil {
		interpreter, _ := section.Data()
		paths = append(paths, strings.TrimRight(string(interpreter), "\x00"))
	}
	libraries, err := program.ImportedLibraries()
	for _, library := range libraries {
		found := append(c.from.Glob("/usr/lib/*-linux-gnu/"+library), c.from.Glob("/usr/lib/"+library)...)
		if len(found) == 0 {
			return nil, fmt.Errorf("%s of %s loads %s, which none of its dependencies has", e.Path, e.Origin, library)
		}
		paths = append(paths, found[0].Path)
	}
	return paths, err
}
