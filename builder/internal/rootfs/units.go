package rootfs

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/kiln/kiln/layers"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

const localUnits = "/etc/systemd/system"

// manager is "system" or "user".
type manager string

// folders are in systemd's order of precedence.
func (m manager) folders() []string {
	return []string{"/etc/systemd/" + string(m), "/usr/local/lib/systemd/" + string(m), "/usr/lib/systemd/" + string(m)}
}

// addUnits makes the links that systemctl enable and mask would make.
func addUnits(t *tree.Tree, set layers.Set) error {
	for _, l := range set {
		for _, unit := range l.Enable {
			if err := enable(t, "system", l.Origin(), unit, map[string]bool{}); err != nil {
				return err
			}
		}
	}
	for _, l := range set {
		for _, unit := range l.Mask {
			masked := true
			for _, other := range set {
				enables := slices.ContainsFunc(other.Enable, func(u string) bool { return u == unit || template(u) == unit })
				switch {
				case !enables || wins(l, other):
				case wins(other, l):
					masked = false
				default:
					return manifests.Inputf("%s masks %s and %s enables it; one of them must say that it replaces the other", l.Origin(), unit, other.Origin())
				}
			}
			mask := symlink(path.Join(localUnits, unit), "/dev/null", l.Origin())
			if old, _ := t.Get(mask.Path); masked && old.Target != mask.Target {
				if err := place(t, set, l, mask); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// template turns getty@tty1.service into getty@.service, and leaves other names alone.
func template(unit string) string {
	if prefix, _, ok := strings.Cut(unit, "@"); ok {
		return prefix + "@" + path.Ext(unit)
	}
	return unit
}

func enable(t *tree.Tree, m manager, origin, unit string, seen map[string]bool) error {
	if seen[unit] {
		return nil
	}
	seen[unit] = true
	source, install, err := readInstall(t, m, unit)
	if err != nil {
		return err
	}
	if source == "" {
		return manifests.Inputf("%s: enable: no package or layer has the unit %s", origin, unit)
	}
	if prefix, suffix, bare := strings.Cut(unit, "@."); bare {
		if len(install["DefaultInstance"]) == 0 {
			return manifests.Inputf("%s: enable: %s is a template; name an instance, as in %s@NAME.%s", origin, unit, prefix, suffix)
		}
		unit = prefix + "@" + install["DefaultInstance"][0] + "." + suffix
	}
	_, instance, _ := strings.Cut(strings.TrimSuffix(unit, path.Ext(unit)), "@")
	links := install["Alias"]
	for _, kind := range [][2]string{{"WantedBy", ".wants/"}, {"RequiredBy", ".requires/"}, {"UpheldBy", ".upholds/"}} {
		for _, by := range install[kind[0]] {
			links = append(links, by+kind[1]+unit)
		}
	}
	if len(links) == 0 && len(install["Also"]) == 0 {
		return manifests.Inputf("%s: enable: %s has no [Install] section; give it one, such as WantedBy=multi-user.target", origin, unit)
	}
	for _, link := range links {
		err = cmp.Or(err, t.Add(symlink(m.folders()[0]+"/"+strings.ReplaceAll(link, "%i", instance), source, origin)))
	}
	for _, also := range install["Also"] {
		err = cmp.Or(err, enable(t, m, origin, also, seen))
	}
	return err
}

// readInstall returns a unit's file, or "", and its [Install] section with those of its drop-ins.
func readInstall(t *tree.Tree, m manager, unit string) (source string, install map[string][]string, err error) {
	dropIns := map[string]string{}
	for _, name := range slices.Compact([]string{template(unit), unit}) {
		for _, dir := range slices.Backward(m.folders()) {
			if e, ok := t.Follow(dir + "/" + name); ok && isFile(e) {
				source = e.Path
			}
			for _, e := range t.Under(dir + "/" + name + ".d") {
				if isFile(e) && path.Ext(e.Path) == ".conf" {
					dropIns[path.Base(e.Path)] = e.Path
				}
			}
		}
	}
	if source == "" {
		return "", nil, nil
	}
	files := []string{source}
	for _, name := range keys(dropIns) {
		files = append(files, dropIns[name])
	}
	install = map[string][]string{}
	for _, name := range files {
		text, err := readText(t, name)
		if err != nil {
			return "", nil, err
		}
		parseInstall(text, install)
	}
	return source, install, nil
}

func parseInstall(text string, install map[string][]string) {
	section := ""
	for line := range strings.Lines(strings.ReplaceAll(text, "\\\n", " ")) {
		line = strings.TrimSpace(line)
		key, value, ok := strings.Cut(line, "=")
		switch key = strings.TrimSpace(key); {
		case strings.HasPrefix(line, "["):
			section = line
		case !ok || section != "[Install]":
		case value == "":
			delete(install, key)
		default:
			install[key] = append(install[key], strings.Fields(value)...)
		}
	}
}
