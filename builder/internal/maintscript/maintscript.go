// Package maintscript works out what a Debian package's install scripts would do to a new system, and
// does that to a file tree in memory. It starts no program and touches no file of the build machine.
//
// It follows the scripts' shell, and knows the commands that they commonly call. Any other command has
// an unknown output and status. A step that depends on something unknown is not done, but reported.
package maintscript

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"mvdan.cc/sh/v3/syntax"

	"github.com/kiln/kiln/builder/internal/passwd"
	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/layers/tree"
)

// The limits on one script, with all that it includes and calls.
const (
	maxText  = 1 << 20
	maxSteps = 50_000
	maxDepth = 100
)

// unknown stands in a text for what cannot be worked out. It is one of Unicode's noncharacters.
const unknown = "\ufdd0"

func known(texts ...string) bool {
	return !slices.ContainsFunc(texts, func(s string) bool { return strings.Contains(s, unknown) })
}

// System is what the scripts act on. Like a chroot, it runs no service and has no hardware.
type System struct {
	// Tree holds the files of all packages.
	Tree     *tree.Tree
	Accounts *passwd.DB
	Arch     string
	// Packages are all that the image has.
	Packages []debian.Unpacked
	// Declared are the lines of the sysusers.d files of those that are to be installed.
	Declared []passwd.Line
	// Fixed is true for an entry that no script may replace or remove.
	Fixed func(tree.Entry) bool

	// Enabled gains the units that scripts enable.
	Enabled []Unit

	answers      map[string]string
	alternatives map[string][]alternative
	overridden   map[string]bool
}

// Unit is one of systemd's.
type Unit struct {
	Name, Package string
	// ForUsers is set for a unit of users' sessions.
	ForUsers bool
}

// Install does what the package's scripts would do on a first installation, and returns the steps that it could not.
func (s *System) Install(p debian.Unpacked) (left []string, err error) {
	// open-iscsi's script would give all machines one name. With this it leaves that to iscsid's first start.
	const initiator = "/etc/iscsi/initiatorname.iscsi"
	if _, there := s.Tree.Get(initiator); p.Name == "open-iscsi" && !there {
		if err := s.Tree.Add(tree.Entry{Path: initiator, Mode: 0o600, Content: tree.Bytes([]byte("GenerateName=yes\n")), Origin: "package " + p.Name}); err != nil {
			return nil, err
		}
	}
	for _, script := range [][]string{{"preinst", "install"}, {"config", "configure", ""}, {"postinst", "configure", ""}} {
		r, err := s.read(p, script[0], script[1:], false)
		if err != nil {
			return nil, err
		}
		for _, step := range r.left {
			if !slices.Contains(left, step) {
				left = append(left, step)
			}
		}
	}
	return left, s.Accounts.Sysusers(s.declaredBy(p))
}

func (s *System) declaredBy(p debian.Unpacked) []passwd.Line {
	return slices.DeleteFunc(slices.Clone(s.Declared), func(l passwd.Line) bool { return l.Origin != "package "+p.Name })
}

// Skip is for a package that a layer stands in for. It changes no file or account, but other packages must outrank its alternatives.
func (s *System) Skip(p debian.Unpacked, enableUnits bool) error {
	enabled := slices.Clone(s.Enabled)
	_, err := s.read(p, "postinst", []string{"configure", ""}, true)
	if !enableUnits {
		s.Enabled = enabled
	}
	return err
}

// reading is that of one script.
type reading struct {
	*System
	pkg debian.Unpacked
	// early is set while the package's own files would not be there yet.
	early, skipped bool

	journal      []change
	guessed      map[[sha256.Size]byte]bool
	left         []string
	steps, depth int
	temporary    int
	err          error
}

func (r *reading) origin() string { return "package " + r.pkg.Name }

func (s *System) read(p debian.Unpacked, name string, args []string, skipped bool) (*reading, error) {
	if s.answers == nil {
		s.answers, s.alternatives, s.overridden = map[string]string{}, map[string][]alternative{}, map[string]bool{}
	}
	r := &reading{System: s, pkg: p, early: name == "preinst", skipped: skipped, guessed: map[[sha256.Size]byte]bool{}}
	text := r.text(p.Scripts[name])
	if text == "" || skipped && !strings.Contains(text, "update-alternatives") && !strings.Contains(text, "deb-systemd-helper") {
		return r, r.err
	}
	sh := newShell(r, "/var/lib/dpkg/info/"+p.Name+"."+name, args, map[string]string{
		"PATH": strings.Join(searchPath, ":"), "HOME": "/root", "DEBIAN_FRONTEND": "noninteractive", "DPKG_ROOT": "", "DPKG_ADMINDIR": "/var/lib/dpkg",
		"DPKG_MAINTSCRIPT_PACKAGE": p.Name, "DPKG_MAINTSCRIPT_ARCH": p.Arch, "DPKG_MAINTSCRIPT_NAME": name, "DPKG_MAINTSCRIPT_PACKAGE_REFCOUNT": "1",
	})
	switch {
	case isShell(text) || known(text) && !strings.HasPrefix(text, "#!") && !strings.Contains(text, "\x00"):
		if sh.source(name, text) > 0 && sh.flow == exiting && name != "config" {
			r.leave("all after the error at line %d of its %s", sh.line, name)
		}
	case name != "config": // That only chooses questions, and their defaults hold.
		r.leave("all of its %s, which is no shell script of up to %d MiB", name, maxText>>20)
	}
	if r.steps > maxSteps {
		r.leave("the rest of its %s, which takes over %d steps or nests over %d deep", name, maxSteps, maxDepth)
	}
	r.settle()
	return r, r.err
}

var isShell = regexp.MustCompile(`^#! *(/usr)?/bin/(env +)?(ba|da)?sh\b`).MatchString

func (r *reading) text(c tree.Content) string {
	if c.Size > maxText {
		return unknown
	}
	r.charge(int(c.Size))
	b, err := c.ReadAll()
	if err != nil {
		r.err = err
	}
	return string(b)
}

// charge counts long texts as further steps.
func (r *reading) charge(bytes int) { r.steps += bytes >> 12 }

// leave reports a step. A package's text reaches the terminal short, and without control characters.
func (r *reading) leave(format string, args ...any) {
	step := strings.Map(func(c rune) rune {
		if !unicode.IsPrint(c) {
			return ' '
		}
		return c
	}, strings.ReplaceAll(fmt.Sprintf(format, args...), unknown, "..."))
	if short := fmt.Sprintf("%.200s", step); short != step {
		step = short + "..."
	}
	if !slices.Contains(r.left, step) {
		r.left = append(r.left, step)
	}
}

func newShell(r *reading, name string, args []string, environment map[string]string) *shell {
	sh := &shell{
		reading: r, name: name, args: args, vars: maps.Clone(environment), exported: map[string]bool{}, funcs: map[string]*syntax.Stmt{},
		dir: "/", umask: 0o022, in: new(string), out: &strings.Builder{},
	}
	for name := range environment {
		sh.exported[name] = true
	}
	return sh
}
