package lock

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
)

// VersionWithAccounts is the format of a lock that has Accounts, and the newest.
const VersionWithAccounts = 3

// Nobody is the first id that is no account's own.
const Nobody = 65534

// Accounts are the ids of the users and groups that packages have asked for, by name.
// Files on nodes carry them, so none is ever moved or given to another.
type Accounts struct {
	Users  map[string]uint32 `json:"users,omitempty"`
	Groups map[string]uint32 `json:"groups,omitempty"`
}

// IsZero reports whether nothing is pinned.
func (a Accounts) IsZero() bool { return len(a.Users)+len(a.Groups) == 0 }

// IsAccountName reports whether a user or group may be called so.
var IsAccountName = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_.-]{0,31}$`).MatchString

func (a Accounts) check() error {
	for _, ids := range []map[string]uint32{a.Users, a.Groups} {
		holders := map[uint32]string{}
		for _, name := range slices.Sorted(maps.Keys(ids)) {
			switch id := ids[name]; {
			case !IsAccountName(name) || id == 0 || id >= Nobody:
				return fmt.Errorf("accounts: %.40q needs a plain name and an id from 1 to %d", name, Nobody-1)
			case holders[id] != "":
				return fmt.Errorf("accounts: %s and %s both have the id %d; give another to the one that no node has yet", holders[id], name, id)
			default:
				holders[id] = name
			}
		}
	}
	return nil
}
