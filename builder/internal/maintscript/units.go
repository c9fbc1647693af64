package maintscript

import (
	"path"
	"slices"

	"github.com/kiln/kiln/layers/tree"
)

var unitCommands = map[string]model{
	"deb-systemd-helper systemctl": {"quiet|q user|global system now no-block no-reload no-pager force|f root= preset-mode= no-ask-password", systemctl, false},
	"update-rc.d":                  {"f", updateRC, false},
}

func (c call) unit(name string) Unit {
	if path.Ext(name) == "" {
		name += ".service"
	}
	return Unit{Name: path.Base(name), Package: c.pkg.Name, ForUsers: c.has("user")}
}

func (u Unit) is(other Unit) bool { return u.Name == other.Name && u.ForUsers == other.ForUsers }

func (c call) setEnabled(u Unit, on bool) {
	if slices.ContainsFunc(c.Enabled, u.is) == on || c.inDoubt() && !c.may() {
		return
	}
	if c.Enabled = slices.DeleteFunc(c.Enabled, u.is); on {
		c.Enabled = append(c.Enabled, u)
	}
}

func systemctl(c call) status {
	verb, names := c.operand(0), c.operands[min(1, len(c.operands)):]
	switch verb {
	case "enable", "reenable", "preset", "disable", "purge":
		for _, name := range names {
			c.setEnabled(c.unit(name), verb != "disable" && verb != "purge")
		}
	case "mask":
		for _, name := range names {
			c.put(symlink("/etc/systemd/system/"+c.unit(name).Name, "/dev/null"))
		}
	case "is-enabled":
		return statusOf(slices.ContainsFunc(c.Enabled, c.unit(c.operand(1)).is))
	case "debian-installed", "is-active", "is-failed", "is-system-running", "status":
		return failure
	case "was-enabled", "update-state", "unmask", "daemon-reload", "daemon-reexec", "reset-failed", "kill",
		"start", "stop", "restart", "try-restart", "reload", "reload-or-restart", "try-reload-or-restart", "condrestart":
	case "show", "cat", "list-units", "list-unit-files":
		return c.opaque()
	default:
		return c.leftOver()
	}
	return success
}

// updateRC minds a service that has no unit, since the image runs no scripts of /etc/init.d.
func updateRC(c call) status {
	u := c.unit(c.operand(0) + ".service")
	hasUnit := slices.ContainsFunc([]string{"/etc", "/usr/lib"}, func(dir string) bool {
		e, ok := c.Tree.Get(dir + "/systemd/system/" + u.Name)
		return ok && e.Kind != tree.Dir
	})
	switch verb := c.operand(1); {
	case hasUnit && (verb == "enable" || verb == "disable"):
		c.setEnabled(u, verb == "enable")
	case !hasUnit && (verb == "defaults" || verb == "start" || verb == "enable"):
		c.leave("starting /etc/init.d/%s at boot, for which there is no %s", c.operand(0), u.Name)
	}
	return success
}
