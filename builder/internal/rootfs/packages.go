package rootfs

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/layers"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

const (
	docFolder  = "/usr/share/doc/"
	statusPath = "/var/lib/dpkg/status"

	forwardToSyslog = "/usr/lib/systemd/journald.conf.d/syslog.conf"
)

var licence = regexp.MustCompile(`^(copyright|LICEN[CS]E|NOTICE|COPYING)[^/]*$`)

// isManual is true for what lies in a package's doc folder, but for its licence.
func isManual(e tree.Entry) bool {
	rest, ok := strings.CutPrefix(e.Path, docFolder)
	_, name, inside := strings.Cut(rest, "/")
	return ok && inside && !licence.MatchString(name)
}

func addPackages(t *tree.Tree, packages []debian.Unpacked, set layers.Set, listed map[string]bool) error {
	// base-files makes /bin, /lib and /sbin the links that other packages install through.
	packages = slices.Clone(packages)
	if i := slices.IndexFunc(packages, func(p debian.Unpacked) bool { return p.Name == "base-files" }); i > 0 {
		packages = slices.Concat(packages[i:i+1], packages[:i], packages[i+1:])
	}
	var conflicts []*tree.ConflictError
	for _, p := range packages {
		for _, e := range p.Entries {
			if isManual(e) {
				continue
			}
			err := t.Add(detach(t, e))
			if conflict, ok := errors.AsType[*tree.ConflictError](err); ok {
				other := packages[slices.IndexFunc(packages, func(o debian.Unpacked) bool { return "package "+o.Name == conflict.Old.Origin })]
				switch err = nil; {
				case p.Replaces(other.Package):
					err = t.Replace(detach(t, e))
				case !other.Replaces(p.Package):
					conflicts = append(conflicts, conflict)
				}
			}
			if err != nil {
				return err
			}
		}
	}
	drop(t, set, true)
	// Built-in layers drop jobs for cron, logrotate and the like, which a listed package may bring or need.
	syslog := slices.ContainsFunc(packages, func(p debian.Unpacked) bool { return p.Offers("system-log-daemon") })
	for _, p := range packages {
		for _, e := range p.Entries {
			if needed := listed[p.Name] && strings.HasPrefix(e.Path, "/etc/") || syslog && e.Path == forwardToSyslog; !needed {
				continue
			}
			if _, there := t.Get(e.Path); !there {
				if err := t.Add(detach(t, e)); err != nil {
					return err
				}
			}
		}
	}
	drop(t, set, false)
	for _, conflict := range conflicts {
		if _, kept := t.Get(conflict.Old.Path); kept {
			return manifests.Inputf("%w; leave one of them out, or drop the path in a layer", conflict)
		}
	}
	return nil
}

func drop(t *tree.Tree, set layers.Set, builtIn bool) {
	for _, l := range set {
		if l.BuiltIn != builtIn {
			continue
		}
		for _, pattern := range l.Drop {
			for _, e := range t.Glob(pattern) {
				t.Remove(e.Path)
			}
		}
	}
}

// detach makes a hard link a file of its own if its package's file is not in the tree.
func detach(t *tree.Tree, e tree.Entry) tree.Entry {
	if e.Kind == tree.Hardlink {
		if target, _ := t.Get(e.Target); target.Origin != e.Origin {
			e.Kind, e.Target = tree.File, ""
		}
	}
	return e
}

// addStatus writes dpkg's list of installed packages, which is where
// vulnerability scanners look.
func addStatus(t *tree.Tree, packages []debian.Unpacked, paths ...string) error {
	var status []byte
	for _, p := range packages {
		status = fmt.Appendf(status, "Package: %s\nStatus: install ok installed\n", p.Name)
		for line := range strings.Lines(p.Control) {
			if !strings.HasPrefix(line, "Package:") && !strings.HasPrefix(line, "Status:") {
				status = append(status, line...)
			}
		}
		status = append(status, '\n')
	}
	for _, name := range paths {
		if err := t.Add(file(name, status)); err != nil {
			return err
		}
	}
	return nil
}
