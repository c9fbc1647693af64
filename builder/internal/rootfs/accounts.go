package rootfs

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kiln/kiln/builder/internal/passwd"
	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/layers"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

const sysusersDir = "/usr/lib/sysusers.d"

// collectAccounts returns those that every Debian system has, and the layers'.
func collectAccounts(t *tree.Tree, set layers.Set, pins lock.Accounts) (*passwd.DB, error) {
	db := &passwd.DB{Pins: pins}
	for i, list := range []*passwd.List{&db.Users, &db.Groups} {
		name := "/usr/share/base-passwd/" + []string{"passwd", "group"}[i] + ".master"
		text, err := readText(t, name)
		if err != nil {
			return nil, err
		}
		if *list, err = passwd.Parse(text, "Debian"); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	var err error
	for _, l := range set {
		for _, name := range keys(l.Groups) {
			err = cmp.Or(err, db.Groups.Add("group", passwd.Account{Name: name, ID: l.Groups[name], Origin: l.Origin()}))
		}
		for _, u := range l.Users {
			user := passwd.Account{Name: u.Name, ID: u.ID, GID: u.ID, Home: cmp.Or(u.Home, passwd.NoHome), Shell: cmp.Or(u.Shell, passwd.NoShell), Origin: l.Origin()}
			err = cmp.Or(err, db.Users.Add("user", user), db.Groups.Add("group", passwd.Account{Name: u.Name, ID: u.ID, Origin: l.Origin()}))
		}
	}
	return db, err
}

// addAccounts writes the account files, then applies the layers' owners and modes.
func addAccounts(t *tree.Tree, set layers.Set, db *passwd.DB) error {
	for _, l := range set {
		for _, u := range l.Users {
			for _, name := range u.Groups {
				g := db.Groups.Find(name)
				if g == nil {
					return manifests.Inputf("%s: users: there is no group %s; declare it under groups", l.Origin(), name)
				}
				g.Join(u.Name)
			}
		}
	}
	files := db.Files()
	for _, name := range keys(files) {
		e := file(name, []byte(files[name]))
		if strings.HasSuffix(name, "shadow") {
			e.Mode, e.GID = 0o640, cmp.Or(db.Groups.Find("shadow"), &passwd.Account{}).ID
		}
		if err := t.Add(e); err != nil {
			return err
		}
	}
	return setAttributes(t, set, db.Users, db.Groups)
}

// addSysusers is for a node whose own copy of /etc/passwd hides a newer
// image's: systemd-sysusers adds what the copy lacks, with the image's ids.
func addSysusers(t *tree.Tree, db *passwd.DB) error {
	// It complains of an account that two files declare.
	declared := map[string]bool{}
	for _, e := range t.Glob(sysusersDir + "/*.conf") {
		if e.Kind != tree.File {
			continue
		}
		text, err := readText(t, e.Path)
		if err != nil {
			return err
		}
		for _, l := range passwd.ParseSysusers(text, e.Origin, 0) {
			declared[l.Kind+" "+l.Name] = true
		}
		e.Content = tree.Bytes([]byte(db.WithIDs(text)))
		if err := t.Replace(e); err != nil {
			return err
		}
	}
	var conf []byte
	for _, g := range db.Groups {
		u := db.Users.Find(g.Name)
		if withUser := u != nil && u.ID == g.ID && u.GID == g.ID; g.Origin != "Debian" && !withUser && !declared["g "+g.Name] {
			conf = fmt.Appendf(conf, "g %s %d\n", g.Name, g.ID)
		}
	}
	for _, u := range db.Users {
		ids := fmt.Sprint(u.ID)
		if g := db.Groups.ByID(u.GID); g != nil && (g.Name != u.Name || g.ID != u.ID) {
			ids += ":" + g.Name
		}
		if u.Origin != "Debian" && !declared["u "+u.Name] {
			conf = fmt.Appendf(conf, "u %s %s - %s %s\n", u.Name, ids, u.Home, u.Shell)
		}
	}
	for _, g := range db.Groups {
		for _, member := range g.Members {
			conf = fmt.Appendf(conf, "m %s %s\n", member, g.Name)
		}
	}
	return t.Add(file(sysusersDir+"/kiln-layers.conf", conf))
}

func setAttributes(t *tree.Tree, set layers.Set, users, groups passwd.List) (err error) {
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
			user, group := users.Find(userName), groups.Find(groupName)
			if user == nil || both && group == nil {
				return manifests.Inputf("%s: owners: there is no account %s; declare it under users or groups", l.Origin(), l.Owners[name])
			}
			err = cmp.Or(err, change("owners", name, func(e *tree.Entry) {
				if e.UID, e.GID = user.ID, user.GID; both {
					e.GID = group.ID
				}
			}))
		}
	}
	return err
}
