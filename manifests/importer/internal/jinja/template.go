// Package jinja evaluates the part of Jinja that inventories commonly use. All else
// gives a vars.Unknown that says what stood in the way. Nothing is ever run or read.
package jinja

import (
	"regexp"
	"strings"

	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

const (
	maxTokens = 50_000
	maxDepth  = 64
	// MaxSize bounds every value, as vars.Size counts it.
	MaxSize = 1 << 20
)

// Scope gives the value of a name. As a value, it is a mapping that is filled in on demand.
type Scope func(name string) any

// Template is parsed text.
type Template func(Scope) any

// piece is text, an {{ expression }} or a {% statement %}.
type piece struct {
	text   string
	kind   byte
	tokens []token
}

var (
	opening    = regexp.MustCompile(`\{[{%#]`)
	unreadable = vars.Unknownf("holds Jinja that Kiln cannot read")
)

// Parse never fails: a template that cannot be read evaluates to a vars.Unknown.
func Parse(text string) Template {
	pieces, ok := split(text)
	if !ok {
		return Template(constant(unreadable))
	}
	b := blocks{pieces: pieces}
	body := b.body(0)
	if b.trouble == nil && len(b.pieces) > 0 {
		b.trouble = unreadable
	}
	if b.trouble != nil {
		return Template(constant(b.trouble))
	}
	return func(s Scope) any {
		v := body(s)
		// Ansible reads a result that looks like a list, a mapping or a boolean as one.
		if text, ok := v.(string); ok && (len(pieces) > 1 && strings.IndexAny(text, "[{") == 0 || text == "True" || text == "False") {
			return Literal(text)
		}
		return v
	}
}

// IsTemplate reports whether text needs parsing.
func IsTemplate(text string) bool { return strings.Contains(text, "{") && opening.MatchString(text) }

func split(text string) (pieces []piece, ok bool) {
	add := func(text string) {
		if text != "" {
			pieces = append(pieces, piece{text: text})
		}
	}
	for len(pieces) < maxTokens {
		at := opening.FindStringIndex(text)
		if at == nil {
			add(text)
			return pieces, true
		}
		before, p := text[:at[0]], piece{kind: text[at[0]+1]}
		if text, ok = strings.CutPrefix(text[at[1]:], "-"); ok {
			before = strings.TrimRight(before, " \t\n")
		}
		add(before)
		if p.kind == '#' {
			if _, text, ok = strings.Cut(text, "#}"); !ok {
				break
			}
			continue
		}
		end := strings.Replace(string(p.kind), "{", "}", 1) + "}"
		if p.tokens, text, ok = scan(text, end, "-"+end); !ok || text == "" {
			break
		}
		switch pieces = append(pieces, p); {
		case text[0] == '-':
			text = strings.TrimLeft(text[3:], " \t\n")
		case p.kind == '%':
			text = strings.TrimPrefix(text[2:], "\n")
		default:
			text = text[2:]
		}
	}
	return nil, false
}

// blocks nests the pieces by their statements.
type blocks struct {
	pieces  []piece
	trouble any
}

// keyword is that of the next piece, if it is a statement.
func (b *blocks) keyword() string {
	if len(b.pieces) == 0 || b.pieces[0].kind != '%' || len(b.pieces[0].tokens) == 0 {
		return ""
	}
	return b.pieces[0].tokens[0].text
}

// expression consumes the next piece, of which it skips some tokens.
func (b *blocks) expression(skip int) expr {
	p := parser{tokens: b.pieces[0].tokens[skip:]}
	b.pieces = b.pieces[1:]
	e := p.expression()
	if p.failed || len(p.tokens) > 0 {
		b.trouble = unreadable
	}
	return e
}

func (b *blocks) body(depth int) expr {
	var parts []expr
	for len(b.pieces) > 0 && b.trouble == nil {
		switch p, keyword := b.pieces[0], b.keyword(); {
		case p.kind == 0:
			parts, b.pieces = append(parts, constant(p.text)), b.pieces[1:]
		case p.kind == '{':
			parts = append(parts, b.expression(0))
		case keyword == "if" && depth < maxDepth:
			parts = append(parts, b.branches(depth+1))
		case keyword == "elif", keyword == "else", keyword == "endif":
			return joined(parts)
		default:
			b.trouble = vars.Unknownf("holds a Jinja statement other than if, which Kiln does not evaluate")
		}
	}
	return joined(parts)
}

// branches reads from an if or an elif to the endif.
func (b *blocks) branches(depth int) expr {
	condition, then, otherwise := b.expression(1), b.body(depth), constant("")
	switch {
	case b.trouble != nil:
	case b.keyword() == "elif":
		otherwise = b.branches(depth)
	default:
		if b.keyword() == "else" {
			b.pieces = b.pieces[1:]
			otherwise = b.body(depth)
		}
		if b.keyword() == "endif" {
			b.pieces = b.pieces[1:]
		} else if b.trouble == nil {
			b.trouble = unreadable
		}
	}
	return choice(condition, then, otherwise)
}

// joined keeps the type of a part that stands alone.
func joined(parts []expr) expr {
	if len(parts) == 1 {
		return parts[0]
	}
	return strict(func(values []any) any {
		var out strings.Builder
		for _, v := range values {
			if v != nil {
				out.WriteString(vars.Text(v))
			}
		}
		return out.String()
	}, parts...)
}
