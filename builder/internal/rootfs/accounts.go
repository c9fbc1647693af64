package rootfs

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/layers"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

// account is a user or a group.
type account struct {
	name    string
	id, gid uint32
	// details are the last three fields of a user's line in passwd.
	details string
	members []string
	origin  string
}

type accounts []*account

func (list accounts) find(name string) *account {
	if i := slices.IndexFunc(list, func(a *account) bool { return a.name == name }); i >= 0 {
		return list[i]
	}
	return nil
}

// add lets two layers declare one account alike.
func (list *accounts) add(kind string, a account) error {
	for _, old := range *list {
		switch {
		case old.name == a.name && old.id == a.id && old.details == a.details:
			return nil
		case old.name == a.name || old.id == a.id:
			return manifests.Inputf("the %s %s (%d) of %s clashes with %s (%d) of %s; choose another name or id", kind, a.name, a.id, a.origin, old.name, old.id, old.origin)
		}
	}
	*list = append(*list, &a)
	return nil
}

// readMaster reads one of base-passwd's lists of the accounts that every Debian system has.
func readMaster(t *tree.Tree, name string) (list accounts, err error) {
	text, err := readText(t, "/usr/share/base-passwd/"+name)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(text) {
		fields := append(strings.SplitN(strings.TrimSpace(line), ":", 5), "", "", "", "")
		id, err := strconv.ParseUint(fields[2], 10, 32)
		if err != nil {
			return nil, fmt.Errorf("base-passwd's %s has the malformed line %q", name, line)
		}
		gid, _ := strconv.ParseUint(fields[3], 10, 32)
		list = append(list, &account{name: fields[0], id: uint32(id), gid: uint32(gid), details: fields[4], origin: "Debian"})
	}
	return list, nil
}

func home(u layers.User) string  { return cmp.Or(u.Home, "/nonexistent") }
func shell(u layers.User) string { return cmp.Or(u.Shell, "/usr/sbin/nologin") }

func collectAccounts(t *tree.Tree, set layers.Set) (users, groups accounts, err error) {
	if users, err = readMaster(t, "passwd.master"); err != nil {
		return nil, nil, err
	}
	if groups, err = readMaster(t, "group.master"); err != nil {
		return nil, nil, err
	}
	for _, l := range set {
		for _, name := range keys(l.Groups) {
			err = cmp.Or(err, groups.add("group", account{name: name, id: l.Groups[name], origin: l.Origin()}))
		}
		for _, u := range l.Users {
			err = cmp.Or(err,
				users.add("user", account{name: u.Name, id: u.ID, gid: u.ID, details: ":" + home(u) + ":" + shell(u), origin: l.Origin()}),
				groups.add("group", account{name: u.Name, id: u.ID, origin: l.Origin()}))
		}
	}
	for _, l := range set {
		for _, u := range l.Users {
			for _, name := range u.Groups {
				if g := groups.find(name); g == nil {
					err = cmp.Or(err, manifests.Inputf("%s: users: there is no group %s; declare it under groups", l.Origin(), name))
				} else if !slices.Contains(g.members, u.Name) {
					g.members = append(g.members, u.Name)
				}
			}
		}
	}
	return users, groups, err
}

// addAccounts writes the account files, then applies the layers' owners and modes.
func addAccounts(t *tree.Tree, set layers.Set) error {
	users, groups, err := collectAccounts(t, set)
	if err != nil {
		return err
	}
	var passwd, shadow, group, gshadow []byte
	for _, u := range users {
		passwd = fmt.Appendf(passwd, "%s:x:%d:%d:%s\n", u.name, u.id, u.gid, u.details)
		shadow = fmt.Appendf(shadow, "%s:!*:::::::\n", u.name)
	}
	for _, g := range groups {
		group = fmt.Appendf(group, "%s:x:%d:%s\n", g.name, g.id, strings.Join(g.members, ","))
		gshadow = fmt.Appendf(gshadow, "%s:!*::%s\n", g.name, strings.Join(g.members, ","))
	}
	secret := func(name string, content []byte) tree.Entry {
		e := file(name, 0o640, content)
		if g := groups.find("shadow"); g != nil {
			e.GID = g.id
		}
		return e
	}
	return cmp.Or(
		t.Add(file("/etc/passwd", 0o644, passwd), secret("/etc/shadow", shadow), file("/etc/group", 0o644, group), secret("/etc/gshadow", gshadow)),
		addSysusers(t, set),
		setAttributes(t, set, users, groups))
}

// addSysusers is for a node whose own copy of /etc/passwd hides a newer
// image's: systemd-sysusers adds what the copy lacks.
func addSysusers(t *tree.Tree, set layers.Set) error {
	// It complains of an account that two files declare.
	declared := map[string]bool{}
	for _, e := range t.Glob("/usr/lib/sysusers.d/*.conf") {
		if !isFile(e) {
			continue
		}
		text, err := readText(t, e.Path)
		if err != nil {
			return err
		}
		for line := range strings.Lines(text) {
			if words := strings.Fields(line); len(words) > 1 && slices.Contains([]string{"u", "u!", "g"}, words[0]) {
				declared[words[1]] = true
			}
		}
	}
	var conf []byte
	for _, l := range set {
		for _, name := range keys(l.Groups) {
			if !declared[name] {
				conf = fmt.Appendf(conf, "g %s %d\n", name, l.Groups[name])
			}
		}
		for _, u := range l.Users {
			if !declared[u.Name] {
				conf = fmt.Appendf(conf, "u %s %d - %s %s\n", u.Name, u.ID, home(u), shell(u))
			}
			for _, name := range u.Groups {
				conf = fmt.Appendf(conf, "m %s %s\n", u.Name, name)
			}
		}
	}
	return t.Add(file("/usr/lib/sysusers.d/kiln-layers.conf", 0o644, conf))
}

func setAttributes(t *tree.Tree, set layers.Set, users, groups accounts) (err error) {
	for _, l := range set {
		change := func(key, name string, edit func(*tree.Entry)) error {
			e, ok := t.Follow(name)
			if !ok {
				return manifests.Inputf("%s: %s: the image has no %s; an empty folder goes under folders", l.Origin(), key, name)
			}
			if other, ok := layerOf(set, e); ok && wins(other, l) && e.Kind != tree.Dir {
				return nil
			}
			if e.Kind == tree.Hardlink {
				e.Kind, e.Target = tree.File, ""
			}
			edit(&e)
			return t.Replace(e)
		}
		for _, name := range keys(l.Modes) {
			err = cmp.Or(err, change("modes", name, func(e *tree.Entry) { e.Mode = uint32(l.Modes[name]) }))
		}
		for _, name := range keys(l.Owners) {
			userName, groupName, both := strings.Cut(l.Owners[name], ":")
			user, group := users.find(userName), groups.find(groupName)
			if user == nil || both && group == nil {
				return manifests.Inputf("%s: owners: there is no account %s; declare it under users or groups", l.Origin(), l.Owners[name])
			}
			err = cmp.Or(err, change("owners", name, func(e *tree.Entry) {
				if e.UID, e.GID = user.id, user.gid; both {
					e.GID = group.id
				}
			}))
		}
	}
	return err
}
