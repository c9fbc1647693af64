// Package passwd holds an image's users and groups, and gives ids to those that packages ask for.
package passwd

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/manifests"
)

// Account is a user or a group.
type Account struct {
	Name string
	ID   uint32
	// GID, Comment, Home and Shell are a user's, and Members a group's.
	GID                  uint32
	Comment, Home, Shell string
	Members              []string
	Origin               string
}

// List is the users or the groups.
type List []*Account

// Find takes a name or an id, and returns nil if there is no such account.
func (l List) Find(key string) *Account {
	if i := slices.IndexFunc(l, func(a *Account) bool { return a.Name == key || strconv.Itoa(int(a.ID)) == key }); i >= 0 {
		return l[i]
	}
	return nil
}

// ByID is Find for a number.
func (l List) ByID(id uint32) *Account { return l.Find(strconv.Itoa(int(id))) }

// Add lets two layers declare one account alike.
func (l *List) Add(kind string, a Account) error {
	for _, old := range *l {
		switch {
		case old.Name == a.Name && old.ID == a.ID && old.Home == a.Home && old.Shell == a.Shell:
			return nil
		case old.Name == a.Name || old.ID == a.ID:
			return manifests.Inputf("the %s %s (%d) of %s clashes with %s (%d) of %s; choose another name or id", kind, a.Name, a.ID, a.Origin, old.Name, old.ID, old.Origin)
		}
	}
	*l = append(*l, &a)
	return nil
}

// Join adds a user to a group.
func (a *Account) Join(user string) {
	if !slices.Contains(a.Members, user) {
		a.Members = append(a.Members, user)
	}
}

// Parse reads a passwd or group file that names no members.
func Parse(text, origin string) (list List, err error) {
	for line := range strings.Lines(text) {
		fields := append(strings.Split(strings.TrimSpace(line), ":"), make([]string, 6)...)
		id, err := strconv.ParseUint(fields[2], 10, 32)
		if err != nil {
			return nil, fmt.Errorf("the line %q is malformed", line)
		}
		gid, _ := strconv.ParseUint(fields[3], 10, 32)
		list = append(list, &Account{Name: fields[0], ID: uint32(id), GID: uint32(gid), Comment: fields[4], Home: fields[5], Shell: fields[6], Origin: origin})
	}
	return list, nil
}

// DB is all of an image's accounts.
type DB struct {
	Users, Groups List
	// Pins gains each id that is given to a package's account. No other account ever gets it.
	Pins lock.Accounts
	// Customary are the ids that built-in layers give, so that adding such a layer later moves none.
	Customary map[string]uint32
}

// Files returns the text of the account files, by path. No account has a password.
func (db *DB) Files() map[string]string {
	files := map[string]string{}
	for _, u := range db.Users {
		files["/etc/passwd"] += fmt.Sprintf("%s:x:%d:%d:%s:%s:%s\n", u.Name, u.ID, u.GID, u.Comment, u.Home, u.Shell)
		files["/etc/shadow"] += u.Name + ":!*:::::::\n"
	}
	for _, g := range db.Groups {
		files["/etc/group"] += fmt.Sprintf("%s:x:%d:%s\n", g.Name, g.ID, strings.Join(g.Members, ","))
		files["/etc/gshadow"] += fmt.Sprintf("%s:!*::%s\n", g.Name, strings.Join(g.Members, ","))
	}
	return files
}

// Where the search for a free id starts. It goes downwards.
const (
	// ForPackages is below the ids of built-in layers, and above most that users' layers choose.
	ForPackages = 949
	// AsAtBoot is where systemd-sysusers starts.
	AsAtBoot = 999
)

// NewUser adds a package's user, whose ID is a wish or zero.
func (db *DB) NewUser(a Account, from uint32) (*Account, error) {
	return db.add("user", &db.Users, &db.Pins.Users, db.Groups, a, from)
}

// NewGroup is NewUser for a group.
func (db *DB) NewGroup(a Account, from uint32) (*Account, error) {
	return db.add("group", &db.Groups, &db.Pins.Groups, db.Users, a, from)
}

func (db *DB) add(kind string, list *List, pins *map[string]uint32, namesakes List, a Account, from uint32) (*Account, error) {
	if old := list.Find(a.Name); old != nil {
		return old, nil
	}
	if !lock.IsAccountName(a.Name) || strings.ContainsAny(a.Comment+a.Home+a.Shell, ":\n") {
		return nil, manifests.Inputf("%s asks for the %s %.40q, which cannot stand in /etc/passwd; cover the package in a layer", a.Origin, kind, a.Name)
	}
	id, pinned := (*pins)[a.Name]
	if other := list.ByID(id); pinned && other != nil {
		return nil, manifests.Inputf("%s gives %d to the %s %s, but %s holds that id for %s of %s, whose files on nodes have it; choose another id, or change the lock's",
			other.Origin, id, kind, other.Name, lock.Name, a.Name, a.Origin)
	}
	if !pinned {
		free := func(id uint32) bool {
			return id != 0 && id < lock.Nobody && list.ByID(id) == nil && !slices.Contains(slices.Collect(maps.Values(*pins)), id)
		}
		wishes := []uint32{a.ID, cmp.Or(namesakes.Find(a.Name), &Account{}).ID}
		if from != AsAtBoot {
			wishes = append(wishes, db.Customary[a.Name])
		}
		if i := slices.IndexFunc(wishes, free); i >= 0 {
			id = wishes[i]
		} else if id = db.unused(from); id == 0 {
			return nil, manifests.Inputf("no id from 100 to %d is left for the %s %s of %s", from, kind, a.Name, a.Origin)
		}
		// The lock that was read is left as it is.
		now := map[string]uint32{a.Name: id}
		maps.Copy(now, *pins)
		*pins = now
	}
	a.ID = id
	*list = append(*list, &a)
	return &a, nil
}

// unused finds a number that neither a user nor a group has had, or else 0.
func (db *DB) unused(from uint32) uint32 {
	pinned := slices.AppendSeq(slices.Collect(maps.Values(db.Pins.Users)), maps.Values(db.Pins.Groups))
	for id := from; id >= 100; id-- {
		if db.Users.ByID(id) == nil && db.Groups.ByID(id) == nil && !slices.Contains(pinned, id) {
			return id
		}
	}
	return 0
}
