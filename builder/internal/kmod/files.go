package kmod

import (
	"fmt"
	"strings"
)

type file struct {
	name string
	data []byte
}

func moduleFiles(modules []*module) []file {
	var (
		dep                         []byte
		alias                       = []byte("# Aliases extracted from modules themselves.\n")
		softdep                     = []byte("# Soft dependencies extracted from modules themselves.\n")
		symbols                     = []byte("# Aliases for symbols, used by symbol_request().\n")
		devname                     = []byte("# Device nodes to trigger on-demand module loading.\n")
		depBin, aliasBin, symbolBin trie
	)
	for priority, m := range modules {
		line := m.path + ":"
		for _, d := range m.needs {
			line += " " + d.path
		}
		dep = fmt.Appendln(dep, line)
		depBin.add(m.name, line, priority)
		for _, a := range m.aliases {
			alias = fmt.Appendln(alias, "alias", a, m.name)
			aliasBin.add(normalize(a), m.name, priority)
		}
		for _, s := range m.softdeps {
			softdep = fmt.Appendln(softdep, "softdep", m.name, s)
		}
		for _, s := range m.exports {
			symbols = fmt.Appendln(symbols, "alias", "symbol:"+s, m.name)
			symbolBin.add("symbol:"+s, m.name, priority)
		}
		if node := deviceNode(m.aliases); node != "" {
			devname = fmt.Appendln(devname, m.name, node)
		}
	}
	return []file{
		{"modules.dep", dep}, {"modules.dep.bin", depBin.encode()},
		{"modules.alias", alias}, {"modules.alias.bin", aliasBin.encode()},
		{"modules.symbols", symbols}, {"modules.symbols.bin", symbolBin.encode()},
		{"modules.softdep", softdep}, {"modules.devname", devname},
	}
}

func builtinFiles(list, info string) []file {
	var names, aliases trie
	for _, path := range strings.Fields(list) {
		names.add(Name(path), "", 0)
	}
	for field := range strings.SplitSeq(info, "\x00") {
		name, rest, _ := strings.Cut(field, ".")
		if alias, ok := strings.CutPrefix(rest, "alias="); ok {
			aliases.add(normalize(alias), name, 0)
		}
	}
	return []file{{"modules.builtin.bin", names.encode()}, {"modules.builtin.alias.bin", aliases.encode()}}
}

// deviceNode returns, as "fuse c10:229", the node in /dev whose use loads the module.
func deviceNode(aliases []string) string {
	var name, numbers string
	for _, a := range aliases {
		var major, minor int
		if n, ok := strings.CutPrefix(a, "devname:"); ok {
			name = n
		}
		for _, kind := range []string{"char", "block"} {
			if _, err := fmt.Sscanf(a, kind+"-major-%d-%d", &major, &minor); err == nil {
				numbers = fmt.Sprintf("%c%d:%d", kind[0], major, minor)
			}
		}
		if name != "" && numbers != "" {
			return name + " " + numbers
		}
	}
	return ""
}

// normalize turns dashes into underscores, except in a range such as [0-9].
func normalize(alias string) string {
	inRange := false
	return strings.Map(func(r rune) rune {
		switch {
		case r == '[' || r == ']':
			inRange = r == '['
		case r == '-' && !inRange:
			return '_'
		}
		return r
	}, alias)
}
