package maintscript

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var textCommands = map[string]model{
	"cat": {"", filter(func(_ call, text string) string { return text }), true},
	"tee": {"a|append", func(c call) status {
		for _, name := range c.operands {
			c.write(name, *c.in, c.has("a"))
		}
		c.print(*c.in)
		return success
	}, false},
	"grep egrep fgrep": {"q|quiet|silent s|no-messages E|extended-regexp F|fixed-strings v|invert-match i|ignore-case w|word-regexp x|line-regexp c|count h e|regexp=", grep, true},
	"sed":              {raw, sed, false},
	"cut":              {"d|delimiter= f|fields=", filter(cut), true},
	"awk mawk gawk":    {"F=", awk, true},
	"uniq":             {"", filter(func(_ call, text string) string { return unlines(slices.Compact(lines(text))) }), true},
	"head tail":        {"n|lines= 1", filter(head), true},
	"sort": {"u", filter(func(c call, text string) string {
		sorted := slices.Sorted(slices.Values(lines(text)))
		if c.has("u") {
			sorted = slices.Compact(sorted)
		}
		return unlines(sorted)
	}), true},
	"tr":    {"d", tr, true},
	"expr":  {raw, expr, true},
	"xargs": {raw, xargs, false},
	"cmp": {"s|quiet|silent", func(c call) status {
		a, okA := c.read(c.operand(0))
		b, okB := c.read(c.operand(1))
		return both(statusOf(okA && okB), compare(a, "=", b))
	}, true},
}

func lines(text string) []string {
	if text == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(text, "\n"), "\n")
}

func unlines(all []string) string {
	if len(all) == 0 {
		return ""
	}
	return strings.Join(all, "\n") + "\n"
}

// input returns the text of the files, or else of the standard input.
func (c call) input(names []string) (text string, complete bool) {
	if complete = true; len(names) == 0 {
		names = []string{"-"}
	}
	for _, name := range names {
		more, ok := c.read(name)
		if name == "-" {
			more, ok, *c.in = *c.in, true, ""
		}
		if text, complete = text+more, complete && ok; len(text) > maxText {
			return unknown, complete
		}
	}
	return text, complete
}

func filter(change func(call, string) string) func(call) status {
	return func(c call) status {
		text, complete := c.input(c.operands)
		if !known(text) {
			return c.opaque()
		}
		if text = change(c, text); !known(text) {
			return c.opaque()
		}
		c.print(text)
		return statusOf(complete)
	}
}

func cut(c call, text string) string {
	n, err := strconv.Atoi(c.value("f"))
	all := lines(text)
	for i, line := range all {
		if err != nil || n < 1 {
			return unknown
		}
		if fields := strings.Split(line, cmp.Or(c.value("d"), "\t")); len(fields) > 1 {
			all[i] = append(fields, "")[min(n-1, len(fields))]
		}
	}
	return unlines(all)
}

func head(c call, text string) string {
	if c.has("1") {
		c.options["n"] = []string{"1"}
	}
	n, err := strconv.ParseUint(cmp.Or(c.value("n"), "10"), 10, 16)
	if err != nil {
		return unknown
	}
	all := lines(text)
	if c.program == "tail" {
		return unlines(all[max(0, len(all)-int(n)):])
	}
	return unlines(all[:min(int(n), len(all))])
}

var printsField = regexp.MustCompile(`^\s*\{\s*print\s+\$([1-9])\s*;?\s*\}\s*$`)

// awk knows how to print one field, and that most programs print nothing without input.
func awk(c call) status {
	program, separator := c.operand(0), c.value("F")
	c.operands = c.operands[min(1, len(c.operands)):]
	return filter(func(_ call, text string) string {
		field, all := printsField.FindStringSubmatch(program), lines(text)
		if field == nil && text != "" || len(separator) > 1 || strings.Contains(program, "BEGIN") || strings.Contains(program, "END") {
			return unknown
		}
		for i, line := range all {
			fields := strings.Fields(line)
			if strings.TrimSpace(separator) != "" {
				fields = strings.Split(line, separator)
			}
			all[i] = append(fields, "")[min(int(field[1][0]-'1'), len(fields))]
		}
		return unlines(all)
	})(c)
}

// tr knows single characters, and the two cases.
func tr(c call) status {
	const lower, upper = "abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	spell := strings.NewReplacer("[:lower:]", lower, "[:upper:]", upper, "a-z", lower, "A-Z", upper, `\n`, "\n", `\t`, "\t")
	from, to := []rune(spell.Replace(c.operand(0))), []rune(spell.Replace(c.operand(1)))
	text, _ := c.input(nil)
	if !known(text) || unspelt.MatchString(string(from)) || unspelt.MatchString(string(to)) || c.has("d") != (len(to) == 0) {
		return c.opaque()
	}
	c.print(strings.Map(func(r rune) rune {
		switch i := slices.Index(from, r); {
		case i < 0:
			return r
		case c.has("d"):
			return -1
		default:
			return to[min(i, len(to)-1)]
		}
	}, text))
	return success
}

var unspelt = regexp.MustCompile(`.-.|\[:|\\`)

func expr(c call) status {
	if re, err := regexp.Compile("^(?:" + translate(c.operand(2), false) + ")"); err == nil && len(c.operands) == 3 && c.operand(1) == ":" && known(c.operands...) {
		re.Longest()
		found := append(re.FindStringSubmatch(c.operand(0)), "", "")
		if re.NumSubexp() == 0 {
			found[1] = strconv.Itoa(len(found[0]))
		}
		c.println(found[1])
		return statusOf(found[1] != "" && found[1] != "0")
	}
	a, errA := strconv.Atoi(c.operand(0))
	b, errB := strconv.Atoi(c.operand(2))
	n, ok := map[string]int{"+": a + b, "-": a - b}[c.operand(1)]
	if len(c.operands) != 3 || errA != nil || errB != nil || !ok {
		return c.opaque()
	}
	c.println(strconv.Itoa(n))
	return statusOf(n != 0)
}

func xargs(c call) status {
	args := c.operands
	for len(args) > 0 && slices.Contains([]string{"-r", "-0", "-0r", "-r0", "--no-run-if-empty", "--null"}, args[0]) {
		args = args[1:]
	}
	switch text, _ := c.input(nil); {
	case strings.TrimSpace(text) == "":
		return success
	case len(args) == 0:
		return c.println(strings.Join(strings.Fields(text), " "))
	case strings.HasPrefix(args[0], "-"):
		return c.leftOver()
	default:
		return c.fork().call(slices.Concat(args, strings.Fields(text)))
	}
}

func grep(c call) status {
	patterns, names := c.options["e"], c.operands
	if patterns == nil {
		patterns, names = []string{c.operand(0)}, names[min(1, len(names)):]
	}
	patterns = strings.Split(strings.Join(patterns, "\n"), "\n")
	for i, p := range patterns {
		if patterns[i] = translate(p, c.has("E") || c.program == "egrep"); c.has("F") || c.program == "fgrep" {
			patterns[i] = regexp.QuoteMeta(p)
		}
	}
	expr := "(?:" + strings.Join(patterns, "|") + ")"
	if c.has("x") {
		expr = "^" + expr + "$"
	} else if c.has("w") {
		expr = `(?:^|\W)` + expr + `(?:\W|$)`
	}
	if c.has("i") {
		expr = "(?i)" + expr
	}
	re, err := regexp.Compile(expr)
	text, complete := c.input(names)
	if err != nil || !known(text) {
		return c.opaque()
	}
	chosen := slices.DeleteFunc(lines(text), func(line string) bool { return re.MatchString(line) == c.has("v") })
	switch {
	case c.has("q"):
	case c.has("c"):
		c.println(strconv.Itoa(len(chosen)))
	default:
		c.print(unlines(chosen))
	}
	if !complete && len(chosen) == 0 {
		return 2
	}
	return statusOf(len(chosen) > 0)
}

var regexpToken = regexp.MustCompile(`(?s)\[\^?\]?(?:\[:[a-z]+:\]|[^\]])*\]|\\.|.`)

// translate turns a regular expression of POSIX into Go's.
func translate(expr string, extended bool) string {
	return regexpToken.ReplaceAllStringFunc(expr, func(token string) string {
		bare, isEscaped := strings.CutPrefix(token, `\`)
		switch {
		case token[0] == '[':
			return strings.NewReplacer(`\t`, `\t`, `\n`, `\n`, `\`, `\\`).Replace(token)
		case token == `\<` || token == `\>`:
			return `\b`
		case extended || len(bare) != 1 || !strings.ContainsAny(bare, "(){}|+?"):
			return token
		case isEscaped:
			return bare
		}
		return `\` + token
	})
}
