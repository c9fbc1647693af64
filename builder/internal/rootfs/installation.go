package rootfs

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/internal/maintscript"
	"github.com/kiln/kiln/builder/internal/passwd"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/layers"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// ListsPackages reports whether an image asks for packages besides those of built-in layers.
func ListsPackages(set layers.Set, image manifests.Image) bool {
	return len(image.Packages) > 0 || slices.ContainsFunc(set, func(l layers.Layer) bool { return !l.BuiltIn && len(l.Packages)+len(l.PackagesFor) > 0 })
}

// PinAccounts returns in.Accounts with those that the packages ask for. earlier are the packages
// of a lock that pinned no ids. Their accounts in sysusers.d keep the ids that they got as a node booted.
func PinAccounts(in Input, earlier []lock.Package) (lock.Accounts, error) {
	// Copies may be of components, which come later and ask for no account.
	in.Layers = slices.Clone(in.Layers)
	for i := range in.Layers {
		in.Layers[i].Copies = nil
	}
	t := tree.New()
	debs := newInstallation(t, in)
	if err := cmp.Or(addPackages(t, in.Packages, in.Layers, debs.listed), addLayers(t, in.Layers), debs.configure(earlier)); err != nil {
		return lock.Accounts{}, explain(err)
	}
	return debs.system.Accounts.Pins, nil
}

// installation does what dpkg would do after unpacking, for the packages that no layer covers.
type installation struct {
	Input
	tree *tree.Tree
	// listed are the packages that no built-in layer needs.
	listed map[string]bool
	system maintscript.System
	// left are the steps that were not done, by package.
	left map[string][]string
}

func newInstallation(t *tree.Tree, in Input) *installation {
	i := &installation{Input: in, tree: t, listed: map[string]bool{}, left: map[string][]string{}}
	i.system = maintscript.System{Tree: t, Arch: in.Arch, Packages: in.Packages, Fixed: func(e tree.Entry) bool {
		l, fromLayer := layerOf(in.Layers, e)
		return !l.BuiltIn && (fromLayer || !strings.HasPrefix(e.Origin, "package "))
	}}
	if !ListsPackages(in.Layers, in.Image) {
		return i
	}
	var pins []lock.Package
	for _, p := range in.Packages {
		pins, i.listed[p.Name] = append(pins, p.Package), true
	}
	builtIn := Request(slices.DeleteFunc(slices.Clone(in.Layers), func(l layers.Layer) bool { return !l.BuiltIn }), manifests.Image{}, in.Arch)
	builtIn.Without = Request(in.Layers, in.Image, in.Arch).Without
	// It cannot fail, since the pins meet a larger request.
	needed, _ := debian.Select(pins, builtIn)
	for _, p := range needed {
		delete(i.listed, p.Name)
	}
	return i
}

// covered takes the patterns of built-in layers to mean only what those layers bring.
func (i *installation) covered(name string) bool {
	return slices.ContainsFunc(i.Layers, func(l layers.Layer) bool {
		return slices.Contains(l.Covers, name) || (!l.BuiltIn || !i.listed[name]) && l.StandsInFor(name)
	})
}

func (i *installation) configure(earlier []lock.Package) (err error) {
	if i.system.Accounts, err = collectAccounts(i.tree, i.Layers, i.Accounts); err != nil {
		return err
	}
	if !ListsPackages(i.Layers, i.Image) && !slices.ContainsFunc(i.Packages, func(p debian.Unpacked) bool { return len(p.Scripts) > 0 && !i.covered(p.Name) }) {
		return nil
	}
	if i.system.Accounts.Customary, err = layers.CustomaryIDs(); err != nil {
		return err
	}
	if err := i.declareAccounts(earlier); err != nil {
		return err
	}
	for _, p := range i.Packages {
		if i.covered(p.Name) {
			// Every image has some packages whose services stay off, such as apparmor. Whoever lists one wants it on.
			// A layer that enables some has chosen, though: timesyncd's other unit would wait for ever on a node without a time server.
			ships := func(unit string) bool {
				e, _ := i.tree.Get("/usr/lib/systemd/system/" + unit)
				return e.Origin == "package "+p.Name
			}
			chosen := slices.ContainsFunc(i.Layers, func(l layers.Layer) bool {
				return l.StandsInFor(p.Name) && (!l.BuiltIn || slices.Contains(i.Image.Layers, l.Name) || slices.ContainsFunc(l.Enable, ships))
			})
			err = cmp.Or(err, i.system.Skip(p, !chosen && slices.Contains(i.Image.Packages, p.Name)))
		}
	}
	for _, p := range debian.InOrder(i.Packages) {
		if err == nil && !i.covered(p.Name) {
			i.left[p.Name], err = i.system.Install(p)
		}
	}
	return err
}

// declareAccounts gives ids to all accounts in sysusers.d, in the order of a boot. It adds those that no script will.
func (i *installation) declareAccounts(earlier []lock.Package) error {
	entries := i.tree.Glob(sysusersDir + "/*.conf")
	for _, f := range i.Image.Files {
		if ok, _ := path.Match(sysusersDir+"/*.conf", f.Path); ok {
			entries = slices.DeleteFunc(entries, func(e tree.Entry) bool { return e.Path == f.Path })
			entries = append(entries, tree.Entry{Path: f.Path, Content: tree.Bytes([]byte(f.Content)), Origin: manifestOrigin})
		}
	}
	slices.SortFunc(entries, func(a, b tree.Entry) int { return strings.Compare(a.Path, b.Path) })
	var lines []passwd.Line
	for _, e := range entries {
		text, err := e.Content.ReadAll()
		if err != nil {
			return err
		}
		from := uint32(passwd.ForPackages)
		if name, ofPackage := strings.CutPrefix(e.Origin, "package "); slices.ContainsFunc(earlier, func(p lock.Package) bool { return p.Name == name || !ofPackage }) {
			from = passwd.AsAtBoot
		}
		lines = append(lines, passwd.ParseSysusers(string(text), e.Origin, from)...)
	}
	if err := i.system.Accounts.Reserve(lines); err != nil {
		return err
	}
	var now []passwd.Line
	for _, l := range lines {
		if name, ofPackage := strings.CutPrefix(l.Origin, "package "); ofPackage && !i.covered(name) {
			i.system.Declared = append(i.system.Declared, l)
		} else {
			now = append(now, l)
		}
	}
	return i.system.Accounts.Sysusers(now)
}

// enableUnits comes after the layers' own, whose masks and links win.
func (i *installation) enableUnits() error {
	for _, u := range i.system.Enabled {
		m := manager("system")
		if u.ForUsers {
			m = "user"
		}
		switch source, _, err := readInstall(i.tree, m, u.Name); {
		case err != nil:
			return err
		case slices.ContainsFunc(i.tree.Glob(m.folders()[0]+"/"+u.Name), func(e tree.Entry) bool { return e.Target == "/dev/null" }):
		case source == "":
			i.left[u.Package] = append(i.left[u.Package], fmt.Sprintf("enabling %q, which the image does not have", u.Name))
		default:
			// As on Debian, it is no error that a unit has nothing to install, or that its alias is taken.
			_ = enable(i.tree, m, "package "+u.Package, u.Name, map[string]bool{})
		}
	}
	for _, p := range i.Packages {
		// apt would have removed timesyncd.
		if i.listed[p.Name] && !i.covered(p.Name) && p.Offers("time-daemon") {
			return i.tree.Replace(symlink(localUnits+"/systemd-timesyncd.service", "/dev/null", "package "+p.Name))
		}
	}
	return nil
}

var statePath = regexp.MustCompile(`^/(etc|home|opt|var)/[\w./+@-]+$`)

// keepOwners has each boot give listed packages' folders their owners, since a node keeps the folders that an earlier image gave it.
func (i *installation) keepOwners() error {
	if len(i.listed) == 0 {
		return nil
	}
	var managed []string
	for _, e := range i.tree.Glob("/usr/lib/tmpfiles.d/*.conf") {
		text, err := e.Content.ReadAll()
		if err != nil {
			return err
		}
		managed = append(managed, strings.Fields(string(text))...)
	}
	var conf []byte
	for _, e := range i.tree.Entries() {
		if e.Kind != tree.Dir || e.UID+e.GID == 0 || !i.listed[strings.TrimPrefix(e.Origin, "package ")] || !statePath.MatchString(e.Path) || slices.Contains(managed, e.Path) {
			continue
		}
		// systemd-tmpfiles refuses a path that leads from one user's folder into another's.
		parent, _ := i.tree.Get(path.Dir(e.Path))
		if user, group := i.system.Accounts.Users.ByID(e.UID), i.system.Accounts.Groups.ByID(e.GID); user != nil && group != nil && (parent.UID == 0 || parent.UID == e.UID) {
			conf = fmt.Appendf(conf, "z %s %04o %s %s\n", e.Path, e.Mode, user.Name, group.Name)
		}
	}
	return i.tree.Add(file("/usr/lib/tmpfiles.d/kiln-packages.conf", conf))
}

func (i *installation) warnings() (warnings []string) {
	const shown = 20
	for _, name := range keys(i.left) {
		steps := i.left[name]
		if len(steps) == 0 || slices.ContainsFunc(i.Layers, func(l layers.Layer) bool { return l.Finishes(name) }) {
			continue
		}
		if len(steps) > shown {
			steps = append(steps[:shown:shown], fmt.Sprintf("and %d more", len(steps)-shown))
		}
		warnings = append(warnings, fmt.Sprintf("of the install script of %s, Kiln has left out: %s. "+
			"Do what matters in a layer, with completes: [%[1]s]", name, strings.Join(steps, "; ")))
	}
	return warnings
}
