package maintscript

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/kiln/kiln/layers/tree"
)

func either(a, b status) status {
	switch {
	case a == success || b == success:
		return success
	case a == unsure || b == unsure:
		return unsure
	}
	return failure
}

func both(a, b status) status { return either(a.not(), b.not()).not() }

// condition is bash's [[ ]].
func (sh *shell) condition(expr syntax.TestExpr) status {
	word := func(x syntax.TestExpr) string {
		if w, ok := x.(*syntax.Word); ok {
			return sh.literal(w)
		}
		return unknown
	}
	switch x := expr.(type) {
	case *syntax.ParenTest:
		return sh.condition(x.X)
	case *syntax.UnaryTest:
		if x.Op == syntax.TsNot {
			return sh.condition(x.X).not()
		}
		return unary(sh.files(), x.Op.String(), word(x.X))
	case *syntax.BinaryTest:
		glob, isWord := x.Y.(*syntax.Word)
		switch {
		case x.Op == syntax.AndTest:
			return both(sh.condition(x.X), sh.condition(x.Y))
		case x.Op == syntax.OrTest:
			return either(sh.condition(x.X), sh.condition(x.Y))
		case isWord && (x.Op == syntax.TsMatch || x.Op == syntax.TsMatchShort):
			return sh.matches(word(x.X), glob)
		case isWord && x.Op == syntax.TsNoMatch:
			return sh.matches(word(x.X), glob).not()
		}
		return compare(word(x.X), x.Op.String(), word(x.Y))
	}
	return unary(sh.files(), "-n", word(expr))
}

var comparisons = strings.Fields("= == != -eq -ne -lt -le -gt -ge -nt -ot -ef")

// test is the command of that name.
func test(f files, args []string) status {
	if len(args) > maxDepth {
		return unsure
	}
	if len(args) == 3 && slices.Contains(comparisons, args[1]) {
		return compare(args[0], args[1], args[2])
	}
	for _, op := range []string{"-o", "-a"} {
		depth := 0
		for i, arg := range args {
			if depth += map[string]int{"(": 1, ")": -1}[arg]; arg != op || depth != 0 || i == 0 || i == len(args)-1 {
				continue
			}
			if op == "-o" {
				return either(test(f, args[:i]), test(f, args[i+1:]))
			}
			return both(test(f, args[:i]), test(f, args[i+1:]))
		}
	}
	switch {
	case len(args) == 0:
		return failure
	case len(args) == 1:
		return unary(f, "-n", args[0])
	case args[0] == "!":
		return test(f, args[1:]).not()
	case args[0] == "(" && args[len(args)-1] == ")":
		return test(f, args[1:len(args)-1])
	case len(args) == 2:
		return unary(f, args[0], args[1])
	case !known(args...):
		return unsure
	}
	return 2
}

func unary(f files, op, arg string) status {
	switch {
	case (op == "-n" || op == "-z") && arg != unknown:
		return statusOf((arg == "") == (op == "-z"))
	case !known(op, arg):
		return unsure
	case op == "-L" || op == "-h":
		e, ok := f.lstat(arg)
		return statusOf(ok && e.Kind == tree.Symlink)
	}
	e, ok := f.stat(arg)
	if !ok && f.isTool(arg) {
		e, ok = tree.Entry{Mode: 0o755}, true
	}
	holds, understood := map[string]bool{
		"-e": true, "-r": true, "-w": true, "-f": isFile(e), "-d": e.Kind == tree.Dir, "-s": e.Content.Size > 0 || !isFile(e),
		"-x": e.Mode&0o111 != 0, "-u": e.Mode&0o4000 != 0, "-g": e.Mode&0o2000 != 0, "-k": e.Mode&0o1000 != 0, "-O": e.UID == 0, "-G": e.GID == 0,
		"-c": e.Kind == tree.CharDevice, "-b": e.Kind == tree.BlockDevice, "-p": e.Kind == tree.FIFO, "-S": false, "-t": false,
	}[op]
	if !understood {
		return unsure
	}
	return statusOf(ok && holds)
}

func compare(a, op, b string) status {
	x, errX := strconv.Atoi(strings.TrimSpace(a))
	y, errY := strconv.Atoi(strings.TrimSpace(b))
	switch {
	case !known(a, b):
		return unsure
	case op == "=" || op == "==" || op == "!=":
		return statusOf((a == b) != (op == "!="))
	case ordered(op[1:], 0) != unsure && (errX != nil || errY != nil):
		return 2
	}
	return ordered(op[1:], cmp.Compare(x, y))
}

// ordered applies a relation such as "lt" to the result of a comparison.
func ordered(relation string, order int) status {
	holds, ok := map[string]bool{"eq": order == 0, "ne": order != 0, "lt": order < 0, "le": order <= 0, "gt": order > 0, "ge": order >= 0}[relation]
	if !ok {
		return unsure
	}
	return statusOf(holds)
}
