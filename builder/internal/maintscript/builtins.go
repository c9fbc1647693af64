package maintscript

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/expand"
)

// builtins are the shell's own commands, and those that run another.
var builtins = map[string]model{
	"test": {raw, func(c call) status { return test(c.files, c.operands) }, true},
	"[":    {raw, func(c call) status { return test(c.files, c.operands[:max(0, len(c.operands)-1)]) }, true},

	"exit return break continue": {raw, jump, true},
	". source":                   {raw, include, false},
	"eval":                       {"", func(c call) status { return c.source("an eval", strings.Join(c.operands, " ")) }, false},
	"exec": {raw, func(c call) status {
		if len(c.operands) == 0 {
			return success
		}
		result := c.call(c.operands)
		c.flow = exiting
		return result
	}, false},
	"sh bash dash":    {raw, interpret, false},
	"env":             {raw, withEnvironment, false},
	"command":         {raw, command, false},
	"which type hash": {"p P a", which, true},

	"set":   {raw, set, true},
	"shift": {"", shift, true},
	"unset": {"v f", func(c call) status {
		for _, name := range c.operands {
			delete(c.vars, name)
		}
		return success
	}, true},
	"read": {"r", readLine, true},
	"cd": {raw, func(c call) status {
		if known(c.operand(0)) && !c.isDir(c.operand(0)) {
			return failure
		}
		c.dir = c.resolve(c.operand(0))
		return success
	}, true},
	"pwd": {"P L", func(c call) status { return c.println(c.dir) }, true},
	"umask": {"", func(c call) status {
		mask, err := strconv.ParseUint(c.operand(0), 8, 9)
		if err != nil {
			return c.println("0" + strconv.FormatUint(uint64(c.umask), 8))
		}
		c.umask = uint32(mask)
		return success
	}, true},
	"alias getopts let mapfile popd pushd readarray": {raw, call.leftOver, false},
	"echo":   {raw, echo, true},
	"printf": {raw, printf, true},
}

func (c call) println(text string) status {
	c.print(text + "\n")
	return success
}

func jump(c call) status {
	if c.flow = map[string]flow{"exit": exiting, "return": returning, "break": breaking, "continue": continuing}[c.program]; c.flow < returning {
		return success
	}
	if n, err := strconv.ParseUint(c.operand(0), 10, 8); err == nil {
		return status(n)
	} else if len(c.operands) > 0 {
		return unsure
	}
	return c.last
}

func include(c call) status {
	name := c.operand(0)
	if name == "/usr/share/debconf/confmodule" {
		return success
	}
	text, ok := c.read(name)
	if !ok {
		return c.leftOver()
	}
	return c.function(func() status { return c.source(name, text) })
}

func interpret(c call) status {
	args := c.operands
	if len(args) > 0 && args[0] == "-e" {
		args = args[1:]
	}
	if len(args) == 2 && args[0] == "-c" {
		return c.script("sh", args[1], nil)
	}
	if len(args) == 0 {
		text, _ := c.input(nil)
		return c.script("sh", text, nil)
	}
	if text, ok := c.read(args[0]); ok {
		return c.script(args[0], text, args[1:])
	}
	return c.leftOver()
}

func withEnvironment(c call) status {
	child := c.fork()
	for i, arg := range c.operands {
		name, value, ok := strings.Cut(arg, "=")
		if !ok {
			if strings.HasPrefix(arg, "-") {
				return c.leftOver()
			}
			return child.call(c.operands[i:])
		}
		child.vars[name], child.exported[name] = value, true
	}
	return c.opaque()
}

func command(c call) status {
	switch c.operand(0) {
	case "":
		return success
	case "-v", "-V":
		c.operands = c.operands[1:]
		return which(c)
	}
	return c.call(c.operands)
}

func which(c call) status {
	switch name := c.operand(0); {
	case !known(name):
		return c.opaque()
	case c.funcs[name] != nil || strings.HasPrefix(name, "db_"):
		return c.println(name)
	case c.find(name) != "":
		return c.println(c.find(name))
	}
	return failure
}

func set(c call) status {
	if i := slices.Index(c.operands, "--"); i >= 0 {
		c.args = c.operands[i+1:]
	} else if first := c.operand(0); first != "" && first[0] != '-' && first[0] != '+' {
		c.args = c.operands
	}
	return success
}

func shift(c call) status {
	n, err := strconv.Atoi(cmp.Or(c.operand(0), "1"))
	if err != nil || n < 0 || n > len(c.args) {
		return failure
	}
	c.args = c.args[n:]
	return success
}

func readLine(c call) status {
	line, rest, whole := strings.Cut(*c.in, "\n")
	result := statusOf(whole)
	fields := expand.ReadFields(c.config(), line, max(1, len(c.operands)), c.has("r"))
	if *c.in = rest; !known(line) {
		*c.in, result, fields = unknown, unsure, slices.Repeat([]string{unknown}, len(c.operands))
	}
	fields = append(fields, make([]string, len(c.operands))...)
	for i, name := range c.operands {
		c.vars[name] = fields[i]
	}
	return result
}

// echo reads backslashes as dash's does.
func echo(c call) status {
	args, end := c.operands, "\n"
	for len(args) > 0 && slices.Contains([]string{"-n", "-e", "-ne", "-en"}, args[0]) {
		if args[0] != "-e" {
			end = ""
		}
		args = args[1:]
	}
	c.print(strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\t`, "\t").Replace(strings.Join(args, " ")) + end)
	return success
}

func printf(c call) status {
	if c.operand(0) == "--" {
		c.operands = c.operands[1:]
	}
	for args := c.operands[min(1, len(c.operands)):]; ; {
		text, used, err := expand.Format(c.config(), c.operand(0), append([]string{}, args...))
		if err != nil || !known(args...) && known(text) {
			return c.opaque()
		}
		c.print(text)
		if args = args[used:]; used == 0 || len(args) == 0 {
			return success
		}
	}
}
