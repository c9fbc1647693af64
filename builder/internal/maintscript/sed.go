package maintscript

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// edit is one command of sed: s, d, p, a, i, c or a brace.
type edit struct {
	from, to    *address
	negated     bool
	verb        byte
	search      *regexp.Regexp
	text, flags string
	// within is set inside its range, and end is where a brace closes.
	within bool
	end    int
}

// address is a pattern, or else a line's number, with -1 for the last.
type address struct {
	pattern *regexp.Regexp
	line    int
}

func (a *address) matches(line string, number int, last bool) bool {
	if a.pattern != nil {
		return a.pattern.MatchString(line)
	}
	return a.line == number || a.line < 0 && last
}

func (e *edit) chooses(line string, number int, last bool) bool {
	switch {
	case e.from == nil:
		return true
	case e.within || e.to != nil && *e.from == address{} && number == 1:
		e.within = !e.to.matches(line, number, last)
		return true
	case e.from.matches(line, number, last):
		e.within = e.to != nil && (e.to.line <= 0 || e.to.line > number)
		return true
	}
	return false
}

var inPlace = regexp.MustCompile(`^-([nErsz]*i|-in-place)`)

func sed(c call) status {
	if writes := slices.ContainsFunc(c.operands, inPlace.MatchString); !known(c.operands...) || !c.parse("i|in-place n|quiet|silent E|r|regexp-extended e|expression= follow-symlinks") {
		if writes {
			return c.leftOver()
		}
		return c.opaque()
	}
	script, names := strings.Join(c.options["e"], "\n"), c.operands
	if !c.has("e") {
		script, names = c.operand(0), names[min(1, len(names)):]
	}
	edits, understood := parseSed(script, c.has("E"))
	apply := func(text string) string {
		if text != "" && !understood || !known(text) {
			return unknown
		}
		return applySed(slices.Clone(edits), text, c.has("n"))
	}
	if !c.has("i") {
		c.operands = names
		return filter(func(_ call, text string) string { return apply(text) })(c)
	}
	return each(names, func(name string) bool {
		text, ok := c.read(name)
		if ok {
			c.write(name, apply(text), false)
		}
		return ok
	})
}

// sedParser holds what is left of a script.
type sedParser struct {
	rest             string
	extended, failed bool
}

func (p *sedParser) take(re *regexp.Regexp) string {
	found := re.FindString(p.rest)
	p.rest = p.rest[len(found):]
	return found
}

// until takes the text before a delimiter, and that.
func (p *sedParser) until(delimiter byte) string {
	var text []byte
	for i := 0; i < len(p.rest); i++ {
		switch b := p.rest[i]; {
		case b == delimiter:
			p.rest = p.rest[i+1:]
			return string(text)
		case b == '\\' && i+1 < len(p.rest):
			i++
			text = append(text, b, p.rest[i])
		default:
			text = append(text, b)
		}
	}
	p.failed = true
	return ""
}

func (p *sedParser) compile(expr, flags string) *regexp.Regexp {
	re, err := regexp.Compile(flags + translate(expr, p.extended))
	if p.failed = p.failed || err != nil || expr == ""; err == nil {
		re.Longest()
	}
	return re
}

func (p *sedParser) address() *address {
	if line := p.take(sedLine); line != "" {
		n, _ := strconv.Atoi(strings.Replace(line, "$", "-1", 1))
		return &address{line: n}
	}
	if opening := p.take(sedOpening); opening != "" {
		return &address{pattern: p.compile(p.until(opening[len(opening)-1]), "")}
	}
	return nil
}

var (
	sedOpening = regexp.MustCompile(`^(/|\\[[:punct:]])`)
	sedGap     = regexp.MustCompile(`^[\s;]*`)
	sedLine    = regexp.MustCompile(`^(\d+|\$)`)
	sedNot     = regexp.MustCompile(`^ *!? *`)
	sedFlags   = regexp.MustCompile(`^[gpiI]*`)
	sedText    = regexp.MustCompile(`^(\\\n|.)*`)
	sedEnd     = regexp.MustCompile(`^ *([;}\n]|$)`)
	sedEscapes = strings.NewReplacer(`\n`, "\n", `\t`, "\t", "\\\n", "\n", `\\`, `\`, `\`, "")
	sedRefs    = regexp.MustCompile(`(?s)\\.|&`)
)

func parseSed(script string, extended bool) (edits []edit, understood bool) {
	p := sedParser{rest: script, extended: extended}
	var open []int
	for p.take(sedGap); p.rest != "" && !p.failed; p.take(sedGap) {
		e := edit{from: p.address()}
		if rest, isRange := strings.CutPrefix(p.rest, ","); isRange && e.from != nil {
			p.rest = rest
			e.to = p.address()
		}
		if e.negated = strings.Contains(p.take(sedNot), "!"); p.rest == "" {
			return nil, false
		}
		switch e.verb, p.rest = p.rest[0], p.rest[1:]; {
		case e.verb == 's' && p.rest != "":
			delimiter := p.rest[0]
			p.rest = p.rest[1:]
			expr, flags := p.until(delimiter), ""
			if e.text = p.until(delimiter); delimiter == '|' {
				expr = strings.ReplaceAll(expr, `\|`, "[|]")
			}
			if e.flags = p.take(sedFlags); strings.ContainsAny(e.flags, "iI") {
				flags = "(?i)"
			}
			e.search = p.compile(expr, flags)
		case e.verb == 'a' || e.verb == 'i' || e.verb == 'c' && e.to == nil:
			e.text = sedEscapes.Replace(strings.TrimPrefix(strings.TrimLeft(p.take(sedText), " "), "\\\n"))
		case e.verb == '{':
			open, edits = append(open, len(edits)), append(edits, e)
			continue
		case e.verb == '}' && len(open) > 0:
			edits[open[len(open)-1]].end, open = len(edits), open[:len(open)-1]
			continue
		case e.verb != 'd' && e.verb != 'p':
			return nil, false
		}
		edits, p.failed = append(edits, e), p.failed || !sedEnd.MatchString(p.rest)
	}
	if p.failed || len(open) > 0 {
		return nil, false
	}
	return edits, true
}

func applySed(edits []edit, text string, quiet bool) string {
	var out []string
	all := lines(text)
	for i, line := range all {
		var after []string
		shown := !quiet
	commands:
		for n := 0; n < len(edits); n++ {
			switch e := &edits[n]; {
			case e.chooses(line, i+1, i == len(all)-1) == e.negated:
				n = max(n, e.end-1)
			case e.verb == '{':
			case e.verb == 'p':
				out = append(out, line)
			case e.verb == 'a':
				after = append(after, e.text)
			case e.verb == 'i':
				out = append(out, e.text)
			case e.verb != 's':
				line, shown = e.text, e.verb == 'c'
				break commands
			case e.search.MatchString(line):
				if line = e.substitute(line); len(line) > maxText {
					return unknown
				} else if strings.Contains(e.flags, "p") {
					out = append(out, line)
				}
			}
		}
		if shown {
			out = append(out, line)
		}
		out = append(out, after...)
	}
	return unlines(out)
}

func (e *edit) substitute(line string) string {
	most := 1
	if strings.Contains(e.flags, "g") {
		most = -1
	}
	var out strings.Builder
	done := 0
	for _, m := range e.search.FindAllStringSubmatchIndex(line, most) {
		out.WriteString(line[done:m[0]] + sedRefs.ReplaceAllStringFunc(e.text, func(ref string) string {
			switch n := int(ref[len(ref)-1] - '0'); {
			case ref == "&":
				return line[m[0]:m[1]]
			case strings.ContainsAny(ref, "ULEul"):
				return unknown
			case n > 9:
				return sedEscapes.Replace(ref)
			case 2*n < len(m) && m[2*n] >= 0:
				return line[m[2*n]:m[2*n+1]]
			}
			return ""
		}))
		if done = m[1]; out.Len() > maxText {
			return unknown
		}
	}
	return out.String() + line[done:]
}
