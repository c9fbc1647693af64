package maintscript

import (
	"path"
	"slices"
	"strings"

	"github.com/kiln/kiln/layers/tree"
)

var (
	searchPath = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}
	// No node would use what is in scratch, or see what is written to machine.
	scratch = []string{"/tmp", "/run", "/var/tmp", "/var/lib/ucf", "/var/lib/systemd/deb-systemd-helper-enabled"}
	machine = []string{"/dev", "/proc", "/sys"}
	// generated are written by Kiln, or by each node for itself.
	generated = []string{
		"/etc/passwd", "/etc/group", "/etc/shadow", "/etc/gshadow", "/etc/ssl/certs/ca-certificates.crt", "/var/lib/dpkg/status",
		"/etc/hostname", "/etc/machine-id", "/dev/random", "/dev/urandom",
	}
)

func below(name string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(name+"/", dir+"/") })
}

func isFile(e tree.Entry) bool { return e.Kind == tree.File || e.Kind == tree.Hardlink }

// files is the tree as one command of a shell sees it.
type files struct {
	*shell
	// step is what to report if a change cannot be made.
	step string
}

func (sh *shell) files() files { return files{shell: sh} }

// change is an entry of the journal. old has no Path if there was nothing.
type change struct {
	path string
	old  tree.Entry
}

// resolve returns the absolute path, without links among its parents.
func (f files) resolve(name string) string {
	if !path.IsAbs(name) {
		name = path.Join(f.dir, name)
	}
	if name = path.Clean(name); name == "/" {
		return name
	}
	if dir, ok := f.Tree.Follow(path.Dir(name)); ok {
		return path.Join(dir.Path, path.Base(name))
	}
	return path.Join(f.resolve(path.Dir(name)), path.Base(name))
}

// unborn is true for what dpkg would unpack only after this script.
func (f files) unborn(e tree.Entry) bool {
	return f.early && e.Origin == f.origin() && !slices.ContainsFunc(f.journal, func(c change) bool { return below(c.path, e.Path) })
}

func (f files) lstat(name string) (tree.Entry, bool) {
	if name == "" || len(name) > 4096 {
		return tree.Entry{}, false
	}
	if clean := path.Clean(name); clean != name && strings.HasSuffix(name, "/") {
		return f.stat(clean)
	}
	name = f.resolve(name)
	if e, ok := f.Tree.Get(name); ok {
		return e, !f.unborn(e)
	}
	switch {
	case name == "/dev/null":
		return tree.Entry{Path: name, Mode: 0o666}, true
	case slices.Contains(generated, name):
		text, ok := f.Accounts.Files()[name]
		if !ok {
			text = unknown
		}
		return tree.Entry{Path: name, Mode: 0o644, Content: f.content(text)}, true
	case below(name, "/usr/share/doc") && !f.early:
		// The image leaves out manuals, among which some packages keep their default configuration.
		if i := slices.IndexFunc(f.pkg.Entries, func(e tree.Entry) bool { return e.Path == name && isFile(e) }); i >= 0 {
			return f.pkg.Entries[i], true
		}
	}
	return tree.Entry{}, false
}

func (f files) stat(name string) (tree.Entry, bool) {
	e, ok := f.lstat(name)
	if ok && e.Kind == tree.Symlink {
		e, ok = f.Tree.Follow(e.Path)
	}
	return e, ok
}

func (f files) isDir(name string) bool {
	e, ok := f.stat(name)
	return ok && e.Kind == tree.Dir
}

func (f files) children(dir tree.Entry) []tree.Entry {
	quoted := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(dir.Path)
	return slices.DeleteFunc(f.Tree.Glob(path.Join(quoted, "*")), f.unborn)
}

// all returns an entry and what is below it.
func (f files) all(e tree.Entry) []tree.Entry {
	if e.Kind != tree.Dir {
		return []tree.Entry{e}
	}
	return append([]tree.Entry{e}, slices.DeleteFunc(f.Tree.Under(e.Path), f.unborn)...)
}

func (f files) read(name string) (string, bool) {
	if !known(name, f.dir) {
		return unknown, true
	}
	e, ok := f.stat(name)
	if !ok || !isFile(e) {
		return "", false
	}
	return f.text(e.Content), true
}

// may reports whether a step is sure to be reached, and else leaves it over.
func (f files) may() bool {
	if f.inDoubt() {
		f.leave("%s", f.step)
	}
	return !f.inDoubt() && !f.skipped
}

func (f files) write(name, text string, appending bool) {
	e, exists := f.stat(name)
	if !exists {
		e = tree.Entry{Path: name, Mode: 0o666 &^ f.umask}
	}
	if !isFile(e) {
		return
	}
	if appending {
		text = f.text(e.Content) + text
	}
	e.Content = f.content(text)
	f.step = "writing " + f.resolve(name)
	f.put(e)
}

// content notes a text that is not wholly known. Searching files for the mark would also find it in programs.
func (r *reading) content(text string) tree.Content {
	c := tree.Bytes([]byte(text))
	r.guessed[c.SHA256] = !known(text)
	return c
}

// put makes or changes an entry. What a user has put there keeps its content.
func (f files) put(e tree.Entry) {
	if e.Path == "" || len(e.Path) > 4096 {
		return
	}
	if e.Path = f.resolve(e.Path); e.Kind == tree.Hardlink {
		e.Kind, e.Target = tree.File, ""
	}
	old, exists := f.Tree.Get(e.Path)
	sameContent := exists && e.Content.SHA256 == old.Content.SHA256 && (isFile(e) && isFile(old) || e.Kind == old.Kind && e.Target == old.Target)
	if e.Origin = f.origin(); exists {
		e.Origin = old.Origin
	}
	switch {
	case f.skipped, below(e.Path, machine...):
	case sameContent && e.Mode == old.Mode && e.UID == old.UID && e.GID == old.GID && !f.unborn(old):
	case exists && !sameContent && (f.Fixed(old) || f.unborn(old) || old.Kind == tree.Dir):
	case !known(e.Path, e.Target) || slices.Contains(generated, e.Path):
		f.leave("%s", f.step)
	case below(e.Path, scratch...) && f.inDoubt():
		e.Content = f.content(unknown)
		f.replace(e)
	case f.may():
		f.replace(e)
	}
}

func (f files) replace(e tree.Entry) {
	if _, ok := f.Tree.Get(path.Dir(e.Path)); !ok {
		f.replace(tree.Entry{Path: path.Dir(e.Path), Kind: tree.Dir, Mode: 0o755, Origin: f.origin()})
	}
	old, _ := f.Tree.Get(e.Path)
	f.steps++
	if err := f.Tree.Replace(e); err != nil {
		f.leave("%s", f.step)
		return
	}
	f.journal = append(f.journal, change{e.Path, old})
}

func (f files) remove(e tree.Entry) {
	doomed := f.all(e)
	if _, there := f.Tree.Get(e.Path); !there || e.Path == "/" || slices.ContainsFunc(doomed, f.Fixed) || f.skipped || !below(e.Path, scratch...) && !f.may() {
		return
	}
	for _, old := range slices.Backward(doomed) {
		f.journal = append(f.journal, change{old.Path, old})
	}
	f.Tree.Remove(e.Path)
}

// undo takes back the chosen changes since a place in the journal.
func (r *reading) undo(since int, chosen func(path string) bool) {
	for _, c := range slices.Backward(r.journal[since:]) {
		switch {
		case !chosen(c.path):
		case c.old.Path == "":
			r.Tree.Remove(c.path)
		default:
			_ = r.Tree.Replace(c.old) // It was there before.
		}
	}
}

// unfinished returns the files that have been given an unknown content since then, and reports them.
func (r *reading) unfinished(since int) (paths []string) {
	for _, c := range r.journal[since:] {
		if e, _ := r.Tree.Get(c.path); r.guessed[e.Content.SHA256] && !below(e.Path, scratch...) && !slices.Contains(paths, e.Path) {
			r.leave("writing %s", e.Path)
			paths = append(paths, e.Path)
		}
	}
	return paths
}

// settle takes out what must not reach the image.
func (r *reading) settle() {
	unfinished := r.unfinished(0)
	r.undo(0, func(name string) bool { return slices.Contains(unfinished, name) || below(name, scratch...) })
}

// find returns the path of a program, or "".
func (f files) find(name string) string {
	candidates := []string{name}
	if !strings.Contains(name, "/") {
		candidates = nil
		for _, dir := range searchPath {
			candidates = append(candidates, dir+"/"+name)
		}
	}
	for _, candidate := range candidates {
		if e, ok := f.stat(candidate); ok && isFile(e) && e.Mode&0o111 != 0 {
			return candidate
		}
	}
	if i := slices.IndexFunc(candidates, f.isTool); i >= 0 {
		return candidates[i]
	}
	return ""
}

// isTool is true for programs that scripts can count on, and that an image lacks.
func (f files) isTool(name string) bool {
	return slices.Contains(searchPath[2:], path.Dir(name)) && slices.Contains(tools, path.Base(name))
}

var tools = strings.Fields(`addgroup adduser deb-systemd-helper deb-systemd-invoke debconf-communicate delgroup deluser dpkg dpkg-divert dpkg-maintscript-helper
	dpkg-query dpkg-statoverride dpkg-trigger invoke-rc.d perl service start-stop-daemon ucf ucfq ucfr update-alternatives update-rc.d
	debconf-set-selections debconf-show dpkg-deb dpkg-realpath dpkg-reconfigure lcf`)
