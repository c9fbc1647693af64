package maintscript

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/builder/internal/passwd"
	"github.com/kiln/kiln/layers/tree"
)

var accountCommands = map[string]model{
	"adduser addgroup": {`system group quiet|q verbose home= no-create-home shell= comment|gecos|c= ingroup= gid= uid= disabled-password disabled-login
		force-badname|allow-bad-names|allow-badname|allow-all-names stdoutmsglevel= stderrmsglevel= logmsglevel= firstuid= lastuid= firstgid= lastgid=`, adduser, false},
	"useradd": {`r|system d|home-dir|home= s|shell= c|comment= g|gid= G|groups= u|uid= m|create-home M|no-create-home U|user-group N|no-user-group
		l|no-log-init K|key= badname`, useradd, false},
	"groupadd": {"r|system f|force g|gid= K|key=", func(c call) status { return statusOf(c.newGroup(c.operand(0), c.value("g")) != nil) }, false},
	"usermod":  {"a|append G|groups= g|gid= d|home= s|shell= c|comment= L|lock U|unlock e|expiredate=", usermod, false},
	"gpasswd":  {"a|add=", func(c call) status { return c.join(c.value("a"), c.operand(0)) }, false},
	"systemd-sysusers": {"root= inline replace=", func(c call) status {
		text := *c.in
		if c.has("inline") {
			text = unlines(c.operands)
		}
		if !known(text) {
			return c.leftOver()
		}
		// A node would apply the package's files as it boots, so they are never in doubt.
		lines := c.declaredBy(c.pkg)
		if more := passwd.ParseSysusers(text, c.origin(), passwd.ForPackages); len(more) > 0 && c.may() {
			lines = append(lines, more...)
		}
		c.err = cmp.Or(c.err, c.Accounts.Sysusers(lines))
		return success
	}, false},
	"getent":    {"s|service=", getent, true},
	"id groups": {"u|user g|group G|groups n|name r|real", id, true},
	"whoami":    {"", func(c call) status { return c.println("root") }, true},
}

func wish(id string) uint32 {
	n, _ := strconv.ParseUint(id, 10, 32)
	return uint32(n)
}

// newGroup returns the group, which may be an old one, or nil.
func (c call) newGroup(name, id string) *passwd.Account {
	if old := c.Accounts.Groups.Find(name); old != nil || !c.may() {
		return old
	}
	g, err := c.Accounts.NewGroup(passwd.Account{Name: name, ID: wish(id), Origin: c.origin()}, passwd.ForPackages)
	c.err = cmp.Or(c.err, err)
	return g
}

// newUser gives the user a group of its own if group is "".
func (c call) newUser(u passwd.Account, group string, withHome bool) status {
	if c.Accounts.Users.Find(u.Name) != nil || !c.may() {
		return success
	}
	g := c.Accounts.Groups.Find(group)
	if group == "" {
		g = c.newGroup(u.Name, fmt.Sprint(u.ID))
	}
	if g == nil {
		return c.leftOver()
	}
	u.GID, u.Origin = g.ID, c.origin()
	made, err := c.Accounts.NewUser(u, passwd.ForPackages)
	if c.err = cmp.Or(c.err, err); err != nil {
		return failure
	}
	if _, taken := c.lstat(u.Home); withHome && !taken && !below(u.Home, passwd.NoHome) {
		c.put(tree.Entry{Path: u.Home, Kind: tree.Dir, Mode: 0o755, UID: made.ID, GID: made.GID})
	}
	return success
}

func (c call) join(user string, groups ...string) status {
	return each(groups, func(name string) bool {
		g := c.Accounts.Groups.Find(name)
		switch {
		case name == "" || g != nil && slices.Contains(g.Members, user):
		case g == nil || c.Accounts.Users.Find(user) == nil:
			// What would have made the account is left over, or Debian lacks it too.
			if len(c.left) > 0 {
				c.leave("%s", c.step)
			}
			return false
		case c.may():
			g.Join(user)
		}
		return true
	})
}

func adduser(c call) status {
	name := c.operand(0)
	switch {
	case len(c.operands) == 2:
		return c.join(name, c.operand(1))
	case c.program == "addgroup" || c.has("group") && !c.has("system"):
		c.newGroup(name, c.value("gid"))
		return success
	}
	u := passwd.Account{Name: name, ID: wish(c.value("uid")), Comment: c.value("comment"), Home: "/home/" + name, Shell: "/bin/bash"}
	group := cmp.Or(c.value("ingroup"), c.value("gid"))
	if c.has("system") {
		if u.Home, u.Shell = passwd.NoHome, passwd.NoShell; !c.has("group") {
			group = cmp.Or(group, "nogroup")
		}
	}
	u.Home, u.Shell = cmp.Or(c.value("home"), u.Home), cmp.Or(c.value("shell"), u.Shell)
	return c.newUser(u, group, !c.has("no-create-home"))
}

func useradd(c call) status {
	name, group := c.operand(0), c.value("g")
	if c.has("N") {
		group = cmp.Or(group, "users")
	}
	u := passwd.Account{Name: name, ID: wish(c.value("u")), Comment: c.value("c"), Home: cmp.Or(c.value("d"), "/home/"+name), Shell: cmp.Or(c.value("s"), "/bin/sh")}
	return both(c.newUser(u, group, c.has("m")), c.join(name, strings.Split(c.value("G"), ",")...))
}

func usermod(c call) status {
	u, group := c.Accounts.Users.Find(c.operand(0)), c.Accounts.Groups.Find(c.value("g"))
	if u == nil || c.has("g") && group == nil || strings.ContainsAny(c.value("c")+c.value("d")+c.value("s"), ":\n") {
		return c.leftOver()
	}
	// An account of Debian's or of a layer's stays as it is.
	if c.has("c", "d", "s", "g") && strings.HasPrefix(u.Origin, "package ") && c.may() {
		u.Comment, u.Home, u.Shell = cmp.Or(c.value("c"), u.Comment), cmp.Or(c.value("d"), u.Home), cmp.Or(c.value("s"), u.Shell)
		if group != nil {
			u.GID = group.ID
		}
	}
	return c.join(u.Name, strings.Split(c.value("G"), ",")...)
}

func getent(c call) status {
	text, ok := c.Accounts.Files()["/etc/"+c.operand(0)]
	if !ok {
		return c.opaque()
	}
	result := status(2)
	for line := range strings.Lines(text) {
		if fields := strings.Split(line, ":"); len(c.operands) == 1 || fields[0] == c.operand(1) || fields[2] == c.operand(1) {
			c.print(line)
			result = success
		}
	}
	return result
}

func id(c call) status {
	u := c.Accounts.Users.Find(cmp.Or(c.operand(0), "root"))
	if u == nil {
		return failure
	}
	chosen := passwd.List{cmp.Or(c.Accounts.Groups.ByID(u.GID), u)}
	switch {
	case c.has("u"):
		chosen = passwd.List{u}
	case c.has("G") || c.program == "groups":
		chosen = append(chosen, slices.DeleteFunc(slices.Clone(c.Accounts.Groups), func(g *passwd.Account) bool { return !slices.Contains(g.Members, u.Name) })...)
	case !c.has("g"):
		return c.println(unknown)
	}
	var words []string
	if c.program == "groups" {
		words = []string{u.Name, ":"}
	}
	for _, a := range chosen {
		if c.has("n") || c.program == "groups" {
			words = append(words, a.Name)
		} else {
			words = append(words, fmt.Sprint(a.ID))
		}
	}
	return c.println(strings.Join(words, " "))
}
