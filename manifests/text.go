package manifests

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// PlainText turns UTF-8, or UTF-16 with a byte-order mark, into UTF-8 with plain newlines.
// What is neither stays invalid, for the parser to refuse.
func PlainText(data []byte) string {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // It reports damage only by U+FFFD.
	if !utf8.Valid(data) {
		decoded = bytes.ReplaceAll(decoded, []byte("\ufffd"), []byte{0xff})
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(decoded))
}

// readText is PlainText that refuses what YAML cannot hold.
func (r *report) readText(file string, data []byte) (string, bool) {
	if len(data) > maxBytes {
		r.failAt(Position{File: file}, "", "is larger than %d MiB, the limit for one file; check that this is the right file", maxBytes>>20)
		return "", false
	}
	text := PlainText(data)
	if json.Valid([]byte(text)) {
		text = jsonOnly.ReplaceAllStringFunc(text, respell)
	}

	at := Position{File: file, Line: 1}
	for i, c := range text {
		at.Column++
		switch {
		case c == '\n':
			at.Line, at.Column = at.Line+1, 0
		case c == 0, c == utf8.RuneError && !strings.HasPrefix(text[i:], "\ufffd"):
			r.failAt(at, "", "this is neither UTF-8 nor UTF-16 text with a byte-order mark; save the file as UTF-8")
			return "", false
		case c < ' ' && c != '\t', c >= 0x7f && c < 0xa0:
			r.failAt(at, "", "YAML cannot hold the control character %U; remove it, or write it as \\x%02x in double quotes", c, c)
			return "", false
		}
	}
	return text, true
}

// jsonOnly matches what JSON allows in a string and YAML 1.1 does not, and the
// escaped backslash, so that what follows one is not taken for an escape.
var jsonOnly = regexp.MustCompile(`\\[\\/]|\\u(?i:d[89ab]..)\\u(?i:d[c-f]..)|[\x7f-\x9f\x{2028}\x{2029}\x{feff}\x{fffe}\x{ffff}]`)

func respell(piece string) string {
	quoted := strconv.QuoteToASCII(asText([]byte(`"` + piece + `"`)))
	return quoted[1 : len(quoted)-1]
}
