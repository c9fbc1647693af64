package jinja

import (
	"slices"
	"strings"

	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

// expr is a parsed expression.
type expr func(Scope) any

func constant(v any) expr { return func(Scope) any { return v } }

// parser has no tokens left once it has failed, so every loop ends.
type parser struct {
	tokens []token
	failed bool
	depth  int
}

func (p *parser) peek() string {
	if p.failed || len(p.tokens) == 0 {
		return ""
	}
	return p.tokens[0].text
}

func (p *parser) next() (t token) {
	if p.failed = p.peek() == ""; !p.failed {
		t, p.tokens = p.tokens[0], p.tokens[1:]
	}
	return t
}

func (p *parser) take(text string) bool { return p.peek() == text && p.next().text == text }

func (p *parser) expect(text string) { p.failed = !p.take(text) }

func (p *parser) nest() (leave func()) {
	p.depth++
	p.failed = p.failed || p.depth > maxDepth
	return func() { p.depth-- }
}

// each reads items with commas between them, and then end.
func (p *parser) each(end string, item func()) {
	for !p.failed && p.peek() != end {
		item()
		if !p.take(",") {
			break
		}
	}
	p.expect(end)
}

func (p *parser) expression() expr {
	defer p.nest()()
	then := p.binary(0)
	if !p.take("if") {
		return then
	}
	condition, otherwise := p.binary(0), constant("")
	if p.take("else") {
		otherwise = p.expression()
	}
	return choice(condition, then, otherwise)
}

func choice(condition, then, otherwise expr) expr {
	return func(s Scope) any {
		return strictly(func(v []any) any {
			if Truthy(v[0]) {
				return then(s)
			}
			return otherwise(s)
		}, condition(s))
	}
}

// operators go from the loosest binding to the tightest.
var operators = [][]string{{"or"}, {"and"}, {"==", "!=", "<", "<=", ">", ">=", "in", "not"}, {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}

const comparisons = 2

func (p *parser) binary(level int) expr {
	if level == len(operators) {
		return p.filtered()
	}
	if level == comparisons && p.take("not") {
		defer p.nest()()
		return negated(p.binary(level))
	}
	left := p.binary(level + 1)
	for slices.Contains(operators[level], p.peek()) {
		op := p.next().text
		if op == "not" {
			p.expect("in")
		}
		left = operation(op, left, p.binary(level+1))
	}
	return left
}

func negated(e expr) expr {
	return strict(func(v []any) any { return !Truthy(v[0]) }, e)
}

func operation(op string, left, right expr) expr {
	switch op {
	case "not":
		return negated(operation("in", left, right))
	case "and", "or":
		return func(s Scope) any {
			return strictly(func(v []any) any {
				if Truthy(v[0]) == (op == "or") {
					return v[0]
				}
				return right(s)
			}, left(s))
		}
	}
	return strict(func(v []any) any { return operate(op, v[0], v[1]) }, left, right)
}

func (p *parser) filtered() expr {
	e := p.postfix()
	for {
		switch {
		case p.take("|"):
			name := p.next().text
			for p.take(".") { // A collection's name comes first, as in ansible.utils.ipaddr.
				name = p.next().text
			}
			e = p.call(filter, name, e)
		case p.take("is"):
			not, name := p.take("not"), p.next().text
			if e = p.call(test, name, e); not {
				e = negated(e)
			}
		default:
			return e
		}
	}
}

// keywords are the named arguments that are understood. Each stands last, and makes a filter of its own.
var keywords = map[string]string{
	"default boolean": "default", "d boolean": "default", "map attribute": "attribute", "combine recursive": "combine recursive",
}

// call reads the arguments in brackets, if there are any, and puts first before them.
func (p *parser) call(f func(name string, args []any) any, name string, first expr) expr {
	args := []expr{first}
	var refused expr
	if p.take("(") {
		p.each(")", func() {
			if len(p.tokens) > 1 && p.tokens[1].text == "=" {
				keyword := p.next().text
				p.next()
				if name = keywords[name+" "+keyword]; name == "" || name == "default" && len(args) != 2 {
					refused = constant(vars.Unknownf("uses the named argument %s, which Kiln does not evaluate", keyword))
				}
			} else if name == "attribute" || name == "combine recursive" {
				p.failed = true
			}
			args = append(args, p.expression())
		})
	}
	if refused != nil {
		return refused
	}
	return call(func(values []any) any { return f(name, values) }, args)
}

// strict calls f with the values of operands, if they are all known.
func strict(f func([]any) any, operands ...expr) expr {
	return call(func(values []any) any { return strictly(f, values...) }, operands)
}

func call(f func([]any) any, args []expr) expr {
	return func(s Scope) any {
		values := make([]any, len(args))
		for i, arg := range args {
			values[i] = arg(s)
		}
		return f(values)
	}
}

func (p *parser) postfix() expr {
	e := p.primary()
	for {
		var key expr
		switch {
		case p.take("."):
			t := p.next()
			if p.peek() == "(" {
				e = p.call(filter, t.text, e)
				continue
			}
			if key = constant(t.text); t.value != nil {
				key = constant(t.value)
			}
		case p.take("["):
			if key = constant(nil); p.peek() != ":" {
				key = p.expression()
			}
			if p.take(":") {
				end := constant(nil)
				if p.peek() != "]" {
					end = p.expression()
				}
				p.expect("]")
				e = strict(slice, e, key, end)
				continue
			}
			p.expect("]")
		default:
			return e
		}
		whole := e
		e = func(s Scope) any { return index(whole(s), key(s)) }
	}
}

func (p *parser) primary() expr {
	defer p.nest()()
	var items []expr
	switch t := p.next(); {
	case t.value != nil:
		return constant(t.value)
	case t.text == "-":
		return operation("-", constant(0), p.postfix())
	case t.text == "(":
		defer p.expect(")")
		return p.expression()
	case t.text == "[":
		p.each("]", func() { items = append(items, p.expression()) })
		return strict(func(v []any) any { return v }, items...)
	case t.text == "{":
		p.each("}", func() {
			key := p.expression()
			p.expect(":")
			items = append(items, key, p.expression())
		})
		return strict(dictionary, items...)
	case slices.Contains([]string{"true", "True", "false", "False"}, t.text):
		return constant(strings.EqualFold(t.text, "true"))
	case t.text == "none", t.text == "None":
		return constant(nil)
	case t.text == "" || strings.ContainsAny(t.text, "+*/%~|.,:)]}<>="):
		p.failed = true
		return constant(nil)
	case p.peek() == "(":
		p.call(nil, "", nil)
		return constant(vars.Unknownf("calls %s(), which Kiln never runs", t.text))
	default:
		return func(s Scope) any { return s(t.text) }
	}
}

func dictionary(pairs []any) any {
	m := map[string]any{}
	for pair := range slices.Chunk(pairs, 2) {
		m[vars.Text(pair[0])] = pair[1]
	}
	return m
}
