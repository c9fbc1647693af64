package debian

import (
	"iter"
	"strings"
)

// paragraph is one stanza of a control file. Its values are slices of the text:
// an index has 70,000 stanzas, too many for a parser that reflects and copies.
type paragraph []field

type field struct{ name, value string }

// paragraphs reuses one slice for all that it yields.
func paragraphs(text string) iter.Seq[paragraph] {
	return func(yield func(paragraph) bool) {
		var (
			p         paragraph
			value, at int
		)
		for line := range strings.Lines(text) {
			start := at
			at += len(line)
			switch {
			case strings.TrimSpace(line) == "":
				if len(p) > 0 && !yield(p) {
					return
				}
				p = p[:0]
			case line[0] != ' ' && line[0] != '\t':
				name, rest, _ := strings.Cut(line, ":")
				p, value = append(p, field{name, rest}), start+len(line)-len(rest)
			case len(p) > 0:
				p[len(p)-1].value = text[value:at]
			}
		}
		if len(p) > 0 {
			yield(p)
		}
	}
}

func (p paragraph) get(name string) string {
	for _, f := range p {
		if len(f.name) == len(name) && strings.EqualFold(f.name, name) {
			return strings.TrimSpace(f.value)
		}
	}
	return ""
}

// join returns several lists of relations as one.
func (p paragraph) join(first, second string) string {
	a, b := p.get(first), p.get(second)
	if a != "" && b != "" {
		return a + ", " + b
	}
	return a + b
}
