package passwd

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Defaults for a user who never logs in.
const (
	NoHome  = "/nonexistent"
	NoShell = "/usr/sbin/nologin"
)

// Line is one of a sysusers.d file. A field that is "-" or missing is empty.
type Line struct {
	// Kind is u, g or m. For m, ID is the group.
	Kind, Name, ID, Comment, Home, Shell string
	Origin                               string
	// From is where the search for its id starts.
	From uint32
}

var field = regexp.MustCompile(`"[^"]*"|'[^']*'|\S+`)

// ParseSysusers leaves out comments, ranges, and names that only a node can work out.
func ParseSysusers(text, origin string, from uint32) (lines []Line) {
	for line := range strings.Lines(text) {
		f := append(field.FindAllString(line, 6), make([]string, 6)...)
		for i := range f {
			if f[i] = strings.Trim(f[i], `"'`); f[i] == "-" {
				f[i] = ""
			}
		}
		if kind := strings.TrimSuffix(f[0], "!"); slices.Contains([]string{"u", "g", "m"}, kind) && f[1] != "" && !strings.Contains(f[1], "%") {
			lines = append(lines, Line{kind, f[1], f[2], f[3], f[4], f[5], origin, from})
		}
	}
	return lines
}

// Sysusers adds accounts in the order of systemd-sysusers, and so from AsAtBoot with its ids.
func (db *DB) Sysusers(lines []Line) error {
	lines = slices.Clone(lines)
	declared := func(name string, kinds string) bool {
		return slices.ContainsFunc(lines, func(l Line) bool { return l.Name == name && strings.Contains(kinds, l.Kind) })
	}
	for _, l := range lines {
		if l.Kind == "m" && !declared(l.Name, "u") && db.Users.Find(l.Name) == nil {
			lines = append(lines, Line{Kind: "u", Name: l.Name, Origin: l.Origin, From: l.From})
		}
		if l.Kind == "m" && !declared(l.ID, "ug") {
			lines = append(lines, Line{Kind: "g", Name: l.ID, Origin: l.Origin, From: l.From})
		}
	}
	slices.SortStableFunc(lines, func(a, b Line) int { return strings.Index("gum", a.Kind) - strings.Index("gum", b.Kind) })
	for _, l := range lines {
		if err := db.apply(l); err != nil {
			return err
		}
	}
	return nil
}

// Reserve pins the ids that Sysusers would give, and adds no account.
func (db *DB) Reserve(lines []Line) error {
	trial := *db
	trial.Users, trial.Groups = slices.Clone(db.Users), nil
	for _, g := range db.Groups {
		trial.Groups = append(trial.Groups, &Account{Name: g.Name, ID: g.ID, Origin: g.Origin})
	}
	err := trial.Sysusers(lines)
	db.Pins = trial.Pins
	return err
}

func (db *DB) apply(l Line) (err error) {
	number, groupName, _ := strings.Cut(l.ID, ":")
	id, _ := strconv.ParseUint(number, 10, 32)
	a := Account{Name: l.Name, ID: uint32(id), Origin: l.Origin}
	switch {
	case l.Kind == "g":
		_, err = db.NewGroup(a, l.From)
	case l.Kind == "m":
		cmp.Or(db.Groups.Find(l.ID), &Account{}).Join(l.Name)
	case db.Users.Find(l.Name) == nil:
		group := db.Groups.Find(groupName)
		if group == nil {
			if group, err = db.NewGroup(a, l.From); err != nil {
				return err
			}
		}
		a.GID, a.Comment, a.Home, a.Shell = group.ID, l.Comment, cmp.Or(l.Home, "/"), cmp.Or(l.Shell, NoShell)
		_, err = db.NewUser(a, l.From)
	}
	return err
}

var openID = regexp.MustCompile(`(?m)^([ \t]*(u!?|g)[ \t]+(\S+))(?:[ \t]+-(:\S+)?([ \t]|$)|[ \t]*$)`)

// WithIDs writes the accounts' ids into a sysusers.d file that leaves them open.
func (db *DB) WithIDs(text string) string {
	return openID.ReplaceAllStringFunc(text, func(start string) string {
		m, list := openID.FindStringSubmatch(start), db.Users
		if m[2] == "g" {
			list = db.Groups
		}
		if a := list.Find(m[3]); a != nil {
			return fmt.Sprintf("%s %d%s%s", m[1], a.ID, m[4], m[5])
		}
		return start
	})
}
