package maintscript

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/kiln/kiln/layers/tree"
)

var fileCommands = map[string]model{
	"mkdir":             {"p|parents m|mode= v|verbose Z", mkdir, false},
	"touch":             {"c|no-create a m r|reference= d|date= t=", touch, false},
	"cp":                {"r|R|recursive a|archive p|preserve n|no-clobber f|force v|verbose u|update T|no-target-directory d P L Z remove-destination", transfer, false},
	"mv":                {"n|no-clobber f|force v|verbose u|update T|no-target-directory Z", transfer, false},
	"install":           {"d|directory m|mode= o|owner= g|group= D p|preserve-timestamps c C v|verbose T|no-target-directory Z", install, false},
	"ln":                {"s|symbolic f|force n|no-dereference v|verbose T|no-target-directory r|relative", link, false},
	"rm unlink":         {"r|R|recursive f|force v|verbose d|dir one-file-system", remove, false},
	"rmdir":             {"p|parents ignore-fail-on-non-empty v|verbose", remove, false},
	"chmod":             {raw, chmod, false},
	"chown chgrp":       {"R|recursive h|no-dereference f|silent|quiet c|changes v|verbose P preserve-root", chown, false},
	"mktemp":            {"d|directory t q|quiet p= tmpdir suffix=", mktemp, false},
	"readlink realpath": {"f|canonicalize e|canonicalize-existing m|canonicalize-missing q|quiet|s|silent n", readlink, true},
	"stat":              {"c|format|printf= L|dereference", stat, true},
	"ls":                {"A 1 d l", ls, true},
	"uname arch": {"m|machine s|kernel-name", func(c call) status {
		if c.has("m") || c.program == "arch" {
			return c.println(map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[c.Arch])
		}
		return c.println("Linux")
	}, true},
	"find":     {raw, find, false},
	"basename": {"", func(c call) status { return c.println(strings.TrimSuffix(path.Base(c.operand(0)), c.operand(1))) }, true},
	"dirname":  {"", func(c call) status { return c.println(path.Dir(strings.TrimSuffix(c.operand(0), "/"))) }, true},
}

// each runs a step for each name, and fails if one does.
func each(names []string, step func(name string) bool) status {
	ok := true
	for _, name := range names {
		ok = step(name) && ok
	}
	return statusOf(ok)
}

// edit changes what is there. A path that is missing is not reported: the step that would have made it is.
func (c call) edit(names []string, change func(*tree.Entry)) status {
	return each(names, func(name string) bool {
		top, ok := c.stat(name)
		if c.has("h") {
			top, ok = c.lstat(name)
		}
		if !ok {
			return false
		}
		entries := []tree.Entry{top}
		if c.has("R") {
			entries = c.all(top)
		}
		for _, e := range entries {
			if _, there := c.Tree.Get(e.Path); there && e.Kind != tree.Symlink {
				change(&e)
				c.put(e)
			}
		}
		return true
	})
}

func (f files) makeDir(name string) {
	if _, taken := f.lstat(name); !taken {
		f.put(tree.Entry{Path: name, Kind: tree.Dir, Mode: 0o777 &^ f.umask})
	}
}

func mkdir(c call) status {
	return each(c.operands, func(name string) bool {
		if _, taken := c.lstat(name); taken {
			return c.has("p")
		}
		c.makeDir(name)
		return !c.has("m") || c.setMode(c.value("m"), name) == success
	})
}

func touch(c call) status {
	return each(c.operands, func(name string) bool {
		if _, ok := c.stat(name); !ok && !c.has("c") {
			c.write(name, "", true)
		}
		return true
	})
}

// pairs calls step with each source and the path that it is to get.
func (c call) pairs(step func(from, to string) bool) status {
	if len(c.operands) < 2 {
		return failure
	}
	last := len(c.operands) - 1
	return each(c.operands[:last], func(from string) bool {
		to := c.operands[last]
		if e, _ := c.lstat(to); c.isDir(to) && !c.has("T") && (c.program != "ln" || !c.has("n") || e.Kind == tree.Dir) {
			to = path.Join(to, path.Base(from))
		}
		return step(from, to)
	})
}

// transfer is cp and mv.
func transfer(c call) status {
	moving := c.program == "mv"
	return c.pairs(func(from, to string) bool {
		source, ok := c.stat(from)
		if moving || c.has("a", "d", "P") {
			source, ok = c.lstat(from)
		}
		old, taken := c.stat(to)
		switch {
		case !ok || source.Kind == tree.Dir && !moving && !c.has("r", "a") || below(c.resolve(to), source.Path):
			return false
		case taken && c.has("n"):
			return true
		case taken && !moving:
			to = old.Path
		}
		for _, e := range c.all(source) {
			e.Path = to + strings.TrimPrefix(e.Path, source.Path)
			if was, ok := c.stat(e.Path); !moving && !c.has("a", "p") && e.Kind != tree.Symlink {
				if e.Mode, e.UID, e.GID = e.Mode&0o777&^c.umask, 0, 0; ok {
					e.Mode, e.UID, e.GID = was.Mode, was.UID, was.GID
				}
			}
			c.put(e)
		}
		if moving {
			c.remove(source)
		}
		return true
	})
}

func install(c call) status {
	finish := func(name string) bool {
		return c.setOwner(cmp.Or(c.value("o"), "root"), c.value("g"), name) == success && c.setMode(cmp.Or(c.value("m"), "755"), name) == success
	}
	if c.has("d") {
		return each(c.operands, func(name string) bool { c.makeDir(name); return finish(name) })
	}
	return c.pairs(func(from, to string) bool {
		source, ok := c.stat(from)
		if ok = ok && isFile(source); ok {
			c.put(tree.Entry{Path: to, Mode: 0o755, Content: source.Content})
		}
		return ok && finish(to)
	})
}

func symlink(name, target string) tree.Entry {
	return tree.Entry{Path: name, Kind: tree.Symlink, Mode: 0o777, Target: target}
}

func link(c call) status {
	if len(c.operands) == 1 {
		c.operands = append(c.operands, ".")
	}
	return c.pairs(func(from, to string) bool {
		e, ok := c.lstat(from)
		if c.has("r") {
			from = c.resolve(from)
		}
		if e.Path = to; c.has("s") {
			e, ok = symlink(to, from), from != ""
		}
		if _, taken := c.lstat(to); !ok || taken && !c.has("f") {
			return false
		}
		c.put(e)
		return true
	})
}

func remove(c call) status {
	return each(c.operands, func(name string) bool {
		e, ok := c.lstat(name)
		switch {
		case !ok:
			return c.has("f")
		case c.program == "rmdir" && (e.Kind != tree.Dir || len(c.children(e)) > 0):
			return c.has("ignore-fail-on-non-empty")
		case c.program != "rmdir" && e.Kind == tree.Dir && !c.has("r"):
			return false
		}
		c.remove(e)
		return true
	})
}

func chmod(c call) status {
	// A mode such as -x looks like an option.
	mode := ""
	for i, arg := range c.operands {
		if modeSyntax.MatchString(arg) {
			mode, c.operands = arg, append(c.operands[:i:i], c.operands[i+1:]...)
			break
		}
	}
	if !known(c.operands...) || !c.parse("R|recursive f|silent|quiet c|changes v|verbose") {
		return c.leftOver()
	}
	return c.setMode(mode, c.operands...)
}

var (
	modeSyntax = regexp.MustCompile(`^(0*[0-7]{1,4}|[ugoa]*([-+=][rwxXst]*)+(,[ugoa]*([-+=][rwxXst]*)+)*)$`)
	modeAction = regexp.MustCompile(`[-+=][rwxXst]*`)
)

func (c call) setMode(mode string, names ...string) status {
	if !modeSyntax.MatchString(mode) {
		return c.leftOver()
	}
	return c.edit(names, func(e *tree.Entry) { e.Mode = applyMode(mode, *e, c.umask) })
}

func applyMode(mode string, e tree.Entry, umask uint32) uint32 {
	// Only a mode that names them takes a folder's setuid and setgid bits away.
	var sticking uint32
	if e.Kind == tree.Dir {
		sticking = 0o6000
	}
	if n, err := strconv.ParseUint(mode, 8, 12); err == nil && len(mode) > 4 {
		return uint32(n)
	} else if err == nil {
		return uint32(n) | e.Mode&sticking
	}
	bits := func(letters string, values map[rune]uint32) (sum uint32) {
		for _, letter := range letters {
			sum |= values[letter]
		}
		return sum
	}
	for clause := range strings.SplitSeq(mode, ",") {
		who := cmp.Or(bits(clause[:strings.IndexAny(clause, "-+=")], map[rune]uint32{'u': 0o4700, 'g': 0o2070, 'o': 0o1007, 'a': 0o7777}), 0o7777&^umask)
		for _, action := range modeAction.FindAllString(clause, -1) {
			values := map[rune]uint32{'r': 0o444, 'w': 0o222, 'x': 0o111, 's': 0o6000, 't': 0o1000}
			if e.Kind == tree.Dir || e.Mode&0o111 != 0 {
				values['X'] = 0o111
			}
			switch chosen := bits(action, values) & who; action[0] {
			case '+':
				e.Mode |= chosen
			case '-':
				e.Mode &^= chosen
			default:
				e.Mode = e.Mode&^(who&^sticking) | chosen
			}
		}
	}
	return e.Mode
}

func chown(c call) status {
	if len(c.operands) < 2 {
		return failure
	}
	user, group, both := strings.Cut(c.operands[0], ":")
	if !both && c.Accounts.Users.Find(user) == nil {
		user, group, both = strings.Cut(user, ".")
	}
	if u := c.Accounts.Users.Find(user); c.program == "chgrp" {
		user, group = "", c.operands[0]
	} else if both && group == "" && u != nil {
		group = strconv.Itoa(int(u.GID))
	}
	return c.setOwner(user, group, c.operands[1:]...)
}

// setOwner leaves the user or the group as it is for "".
func (c call) setOwner(user, group string, names ...string) status {
	u, g := c.Accounts.Users.Find(user), c.Accounts.Groups.Find(group)
	if user != "" && u == nil || group != "" && g == nil {
		return c.leftOver()
	}
	return c.edit(names, func(e *tree.Entry) {
		if u != nil {
			e.UID = u.ID
		}
		if g != nil {
			e.GID = g.ID
		}
		if e.Kind != tree.Dir {
			e.Mode &^= 0o6000
		}
	})
}

var randomPart = regexp.MustCompile(`XXX+`)

func mktemp(c call) status {
	c.temporary++
	name := randomPart.ReplaceAllString(cmp.Or(c.operand(0), "tmp.XXX"), strconv.Itoa(c.temporary)) + c.value("suffix")
	if len(c.operands) == 0 || c.has("t", "p", "tmpdir") {
		name = path.Join(cmp.Or(c.value("p"), c.value("tmpdir"), "/tmp"), name)
	}
	if c.has("d") {
		c.put(tree.Entry{Path: name, Kind: tree.Dir, Mode: 0o700})
	} else {
		c.put(tree.Entry{Path: name, Mode: 0o600, Content: tree.Bytes(nil)})
	}
	return c.println(name)
}

func readlink(c call) status {
	if c.program == "readlink" && !c.has("f", "e", "m") {
		if e, ok := c.lstat(c.operand(0)); ok && e.Kind == tree.Symlink {
			return c.println(e.Target)
		}
		return failure
	}
	if e, ok := c.stat(c.operand(0)); ok {
		return c.println(e.Path)
	} else if c.has("e") {
		return failure
	}
	return c.println(c.resolve(c.operand(0)))
}

func ls(c call) status {
	if len(c.operands) == 0 {
		c.operands = []string{"."}
	}
	return each(c.operands, func(name string) bool {
		switch e, ok := c.stat(name); {
		case !ok:
			return false
		case c.has("l"):
			c.println(unknown)
		case e.Kind != tree.Dir || c.has("d"):
			c.println(name)
		default:
			for _, child := range c.children(e) {
				if base := path.Base(child.Path); base[0] != '.' || c.has("A") {
					c.println(base)
				}
			}
		}
		return true
	})
}

func stat(c call) status {
	e, ok := c.stat(c.operand(0))
	if !ok {
		return failure
	}
	user, group := c.Accounts.Users.ByID(e.UID), c.Accounts.Groups.ByID(e.GID)
	if user == nil || group == nil {
		return c.opaque()
	}
	text := strings.NewReplacer("%U", user.Name, "%G", group.Name, "%u", fmt.Sprint(e.UID), "%g", fmt.Sprint(e.GID), "%a", fmt.Sprintf("%o", e.Mode), "%", unknown).Replace(c.value("c"))
	return c.println(cmp.Or(text, unknown))
}
