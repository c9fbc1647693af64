package maintscript

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/source/debian"
)

var dpkgCommands = map[string]model{
	"dpkg":                {raw, dpkg, true},
	"dpkg-query":          {raw, query, true},
	"dpkg-statoverride":   {"list add remove update force|force-all|force-statoverride-add quiet", statoverride, false},
	"dpkg-divert":         {"add remove list listpackage truename rename no-rename quiet local package= divert=", divert, false},
	"dpkg-trigger":        {"no-await await by-package= check-supported", trigger, false},
	"update-alternatives": {raw, updateAlternatives, false},
	"ucf":                 {"three-way debconf-ok p|purge v|verbose sum-file= s|src-dir= state-dir= Z", ucf, false},
	// A new system has no file on record, and in this form there is no heading.
	"ucfq": {"w|with-colons", func(c call) status {
		if !c.has("w") {
			return c.opaque()
		}
		return success
	}, true},
	"add-shell": {"", func(c call) status {
		text, _ := c.read("/etc/shells")
		for _, name := range c.operands {
			if !slices.Contains(lines(text), name) {
				c.write("/etc/shells", name+"\n", true)
			}
		}
		return success
	}, false},

	// Nobody is asked, so each question has its default.
	"db_get db_set db_reset": {raw, debconf, true},
	"db_input db_text":       always(30),
	"db_fget": {raw, func(c call) status {
		c.vars["RET"] = "false"
		return success
	}, true},
	"db_metaget": {raw, func(c call) status {
		c.vars["RET"] = unknown
		return success
	}, true},
	"db_version db_capb db_go db_stop db_subst db_fset db_title db_settitle db_beginblock db_endblock db_register db_unregister db_purge db_clear db_info": always(success),
}

func dpkg(c call) status {
	switch c.operand(0) {
	case "--print-architecture":
		return c.println(c.Arch)
	case "--compare-versions":
		a, b := c.operand(1), c.operand(3)
		relation, emptyIsLater := strings.CutSuffix(c.operand(2), "-nl")
		order := debian.CompareVersions(a, b)
		if a == "" || b == "" {
			if order = cmp.Compare(len(a), len(b)); emptyIsLater {
				order = -order
			}
		}
		if known(a, b) {
			return ordered(cmp.Or(map[string]string{"<<": "lt", "<=": "le", "=": "eq", ">=": "ge", ">>": "gt"}[relation], relation), order)
		}
	case "-s", "--status", "-l", "--list", "-L", "--listfiles":
		return query(c)
	}
	return c.opaque()
}

// query knows only that there is nothing to say of a package that the image lacks.
func query(c call) status {
	if !known(c.operands...) || !c.parse("s|status l|list L|listfiles W|show c|control-path control-show f|showformat=") || len(c.operands) == 0 {
		return c.opaque()
	}
	for _, p := range c.Packages {
		for _, operand := range c.operands {
			pattern, _, _ := strings.Cut(operand, ":")
			if ok, _ := path.Match(pattern, p.Name); ok {
				return c.opaque()
			}
		}
	}
	return failure
}

func statoverride(c call) status {
	switch {
	case c.has("list") && c.overridden[c.operand(0)]:
		return c.println(unknown)
	case c.has("list"):
		return failure
	case c.has("add") && len(c.operands) == 4:
		name := c.operand(3)
		c.overridden[name] = !c.inDoubt()
		if e, ok := c.Tree.Get(name); ok && c.unborn(e) {
			// dpkg applies it as it unpacks.
			c.early = false
			defer func() { c.early = true }()
		}
		c.setOwner(strings.TrimPrefix(c.operand(0), "#"), strings.TrimPrefix(c.operand(1), "#"), name)
		c.setMode(c.operand(2), name)
	}
	return success
}

// divert matters only where another package has the file.
func divert(c call) status {
	e, ok := c.lstat(c.operand(0))
	switch {
	case c.has("truename"):
		return c.println(c.operand(0))
	case c.has("list", "listpackage", "remove") || !ok || e.Origin == c.origin() || !c.has("rename"):
	default:
		old := e
		e.Path = cmp.Or(c.value("divert"), e.Path+".distrib")
		c.put(e)
		c.remove(old)
	}
	return success
}

func trigger(c call) status {
	if _, modelled := models[c.operand(0)]; modelled || c.has("check-supported") {
		return success
	}
	return c.leftOver()
}

// ucf installs a default configuration file where there is none.
func ucf(c call) status {
	source, ok := c.stat(c.operand(0))
	switch _, taken := c.lstat(c.operand(1)); {
	case c.has("p") || taken:
	case !ok || !isFile(source):
		return c.leftOver()
	default:
		source.Path = c.operand(1)
		c.put(source)
	}
	return success
}

func debconf(c call) status {
	question := c.operand(0)
	switch answer, given := c.answers[question]; {
	case c.program == "db_reset":
		delete(c.answers, question)
	case c.program == "db_set" && c.inDoubt():
		c.answers[question] = unknown
	case c.program == "db_set":
		c.answers[question] = strings.Join(c.operands[min(1, len(c.operands)):], " ")
	case given:
		c.vars["RET"] = answer
	case !known(question):
		c.vars["RET"] = unknown
	default:
		c.vars["RET"] = debian.DefaultAnswer(c.text(c.pkg.Scripts["templates"]), question)
	}
	return success
}
