package maintscript

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/layers/tree"
)

// find knows a row of tests and actions, with no alternatives.
func find(c call) status {
	first := slices.IndexFunc(c.operands, func(arg string) bool { return strings.HasPrefix(arg, "-") || arg == "!" || arg == "(" })
	if first < 0 {
		first = len(c.operands)
	}
	expr := c.operands[first:]
	acts := slices.ContainsFunc(expr, func(arg string) bool { return strings.HasPrefix(arg, "-exec") || arg == "-delete" })
	if !acts && !slices.ContainsFunc(expr, func(arg string) bool { return strings.HasPrefix(arg, "-print") }) {
		expr = append(slices.Clone(expr), "-print")
	}
	giveUp := c.opaque
	if acts {
		giveUp = c.leftOver
	}
	if !known(c.operands...) {
		return giveUp()
	}
	for _, root := range c.operands[:first] {
		top, ok := c.lstat(root)
		if !ok {
			continue
		}
		for _, e := range c.all(top) {
			rest := strings.TrimPrefix(e.Path, top.Path)
			if c.steps++; c.steps > maxSteps || !(found{c, e, strings.TrimSuffix(root, "/") + rest, rest}).visit(expr) {
				return giveUp()
			}
		}
	}
	return success
}

type found struct {
	call
	entry tree.Entry
	// rest is the part of shown below the folder that is searched.
	shown, rest string
}

// visit reports whether it has understood as much of the expression as it had to.
func (f found) visit(expr []string) bool {
	if slices.Contains(expr, "-o") || slices.Contains(expr, "-or") {
		return false
	}
	for negated := false; len(expr) > 0; {
		word, value, used, holds := expr[0], strings.Join(expr[1:min(2, len(expr))], ""), 2, true
		n, _ := strconv.Atoi(value)
		switch word {
		case "!", "-not":
			negated, expr = !negated, expr[1:]
			continue
		case "-maxdepth":
			holds = strings.Count(f.rest, "/") <= n
		case "-mindepth":
			holds = strings.Count(f.rest, "/") >= n
		case "-name":
			holds, _ = path.Match(value, path.Base(f.shown))
		case "-type":
			holds = map[string]bool{"f": isFile(f.entry), "d": f.entry.Kind == tree.Dir, "l": f.entry.Kind == tree.Symlink}[value]
		case "-user":
			holds = f.Accounts.Users.Find(value) == f.Accounts.Users.ByID(f.entry.UID)
		case "-group":
			holds = f.Accounts.Groups.Find(value) == f.Accounts.Groups.ByID(f.entry.GID)
		case "-xdev", "-a":
			used = 1
		case "-print", "-print0":
			used = 1
			f.println(f.shown)
		case "-printf":
			f.print(strings.NewReplacer("%p", f.shown, "%P", strings.TrimPrefix(f.rest, "/"), "%f", path.Base(f.shown), `\n`, "\n", "%", unknown, `\`, unknown).Replace(value))
		case "-exec":
			if used = slices.IndexFunc(expr, func(arg string) bool { return arg == ";" || arg == "+" }) + 1; used < 3 {
				return false
			}
			args := slices.Clone(expr[1 : used-1])
			for i := range args {
				args[i] = strings.ReplaceAll(args[i], "{}", f.shown)
			}
			holds = f.fork().call(args) <= success
		default:
			return false
		}
		if holds == negated {
			break
		}
		negated, expr = false, expr[min(used, len(expr)):]
	}
	return true
}
