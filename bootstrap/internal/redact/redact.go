// Package redact takes secrets out of text: those that it is told, and those that it knows by their form.
// It finds them in base64, in hex, and behind URL and backslash escapes too.
package redact

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Hidden stands where a secret was.
const Hidden = "[hidden]"

// depth is how many encodings, one inside the other, are looked through.
const depth = 3

var (
	// kubeadm prints tokens, and anything may print a file. A log's tail may begin or end inside a key.
	kilnForms = regexp.MustCompile(`\b[a-z0-9]{6}\.[a-z0-9]{16}\b|kiln1:\S+` +
		`|-----BEGIN[A-Z +]*PRIVATE[ +]KEY-----(?s:.*?)(?:-----END[A-Z +]*PRIVATE[ +]KEY-----|\z)`)
	keyEnd = regexp.MustCompile(`-----END[A-Z +]*PRIVATE[ +]KEY-----`)

	// labelled has what precedes a secret as its first group.
	labelled = regexp.MustCompile(`(://[^\s/:@]*:)[^\s/]+(@)` +
		`|((?i:authorization)\\?"?[:=] ?\[?\\?"?(?i:basic|bearer) )[\w+/=.~-]+` +
		`|((?i:passw(?:or)?d|passphrase|secret[_-]?access[_-]?key|client[_-]?secret|api[_-]?key)(?:=\\?"?|\\?": ?\\?"))[^\s"\\]+`)
	webToken = regexp.MustCompile(`\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*`)

	encoded = regexp.MustCompile(`[\w+/-]{6,}={0,2}`)
	escapes = map[string]*regexp.Regexp{
		`%`: regexp.MustCompile(`%[[:xdigit:]]{2}`),
		`\`: regexp.MustCompile(`\\(?:u[[:xdigit:]]{4}|x[[:xdigit:]]{2}|["'\\/nrt])`),
	}
)

// Forms hides bootstrap tokens, enrolment credentials and private keys, as they are written.
func Forms(text string) string {
	text = kilnForms.ReplaceAllLiteralString(text, Hidden)
	if ends := keyEnd.FindAllStringIndex(text, -1); ends != nil {
		text = Hidden + text[ends[len(ends)-1][1]:]
	}
	return text
}

// Hider is safe for concurrent use.
type Hider struct{ known *strings.Replacer }

// Hider hides the secrets that s has now.
func (s *Secrets) Hider() Hider {
	var pairs []string
	// The longest go first, so that one that begins with another goes whole.
	for _, secret := range slices.SortedFunc(maps.Keys(s.all), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		// A line may lose its escapes for another secret's sake.
		for _, form := range slices.Compact([]string{secret, unescaped(secret, `%`), unescaped(secret, `\`), strings.ReplaceAll(secret, " ", "+")}) {
			pairs = append(pairs, form, Hidden)
		}
	}
	return Hider{strings.NewReplacer(pairs...)}
}

// Hide returns the text without secrets. A line that has one behind escapes loses its escapes.
func (h Hider) Hide(text string) string {
	var clean strings.Builder
	for line := range strings.Lines(Forms(text)) {
		clean.WriteString(h.line(line, depth))
	}
	return clean.String()
}

func (h Hider) line(line string, depth int) string {
	// Decoding comes first. What is left of a secret after a part of it has gone would not be known.
	for _, sign := range []string{`%`, `\`} {
		if plain := unescaped(line, sign); plain != line && depth > 0 {
			if clean := h.line(Forms(plain), depth-1); clean != plain {
				line = clean
			}
		}
	}
	line = h.known.Replace(line)
	if mayBeLabelled(line) {
		line = webToken.ReplaceAllLiteralString(labelled.ReplaceAllString(line, "$1$3$4"+Hidden+"$2"), Hidden)
	}
	return encoded.ReplaceAllStringFunc(line, func(word string) string {
		if random(word) || h.encodes(word, depth) {
			return Hidden
		}
		return word
	})
}

// mayBeLabelled spares most lines the slow expressions.
func mayBeLabelled(line string) bool {
	lower := strings.ToLower(line)
	return slices.ContainsFunc([]string{"@", "authorization", "pass", "secret", "key", "eyj"}, func(hint string) bool { return strings.Contains(lower, hint) })
}

func unescaped(text, sign string) string {
	if !strings.Contains(text, sign) {
		return text
	}
	return escapes[sign].ReplaceAllStringFunc(text, unescape)
}

func unescape(e string) string {
	if e[0] == '%' {
		b, _ := hex.DecodeString(e[1:]) // The expression has checked it.
		return string(b)
	}
	if text, err := strconv.Unquote(`"` + e + `"`); err == nil {
		return text
	}
	return e[1:]
}

var urlAlphabet = strings.NewReplacer("-", "+", "_", "/", "=", "")

// encodes tries each offset, since the encoded part may begin anywhere in the word.
func (h Hider) encodes(word string, depth int) bool {
	if depth == 0 {
		return false
	}
	holds := func(data []byte) bool {
		text := string(data)
		if h.known.Replace(text) != text {
			return true
		}
		return printable(text) && h.line(Forms(text), depth-1) != text
	}
	standard := urlAlphabet.Replace(word)
	for offset := range min(4, len(standard)) {
		// Both return what comes before a fault.
		fromBase64, _ := base64.RawStdEncoding.DecodeString(standard[offset:] + "AAA"[:3-(len(standard)-offset+3)%4])
		fromHex, _ := hex.DecodeString(word[offset:])
		if holds(fromBase64) || holds(fromHex) {
			return true
		}
	}
	return false
}

// printable is true of what may be text, and seldom of a decoded word that was no encoding.
func printable(text string) bool {
	odd := 0
	for i := range len(text) {
		if c := text[i]; c > '~' || c < ' ' && c != '\n' {
			odd++
		}
	}
	return len(text) >= 8 && odd <= len(text)/8
}

// random is true of a key in base64, and false of names, paths and digests in hex.
func random(word string) bool {
	if len(word) < 32 {
		return false
	}
	var count [4]int
	changes, last := 0, 0
	for _, c := range word {
		class := 0
		switch {
		case 'a' <= c && c <= 'z':
			class = 1
		case 'A' <= c && c <= 'Z':
			class = 2
		case '0' <= c && c <= '9':
			class = 3
		}
		if count[class]++; class != last {
			changes++
		}
		last = class
	}
	return 5*changes >= 2*len(word) && 6*min(count[1], count[2]) >= len(word) && 6*count[0] <= len(word)
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// HideJSON is Hide for each string in JSON, which stays valid.
func (h Hider) HideJSON(data []byte) string {
	return string(jsonString.ReplaceAllFunc(data, func(quoted []byte) []byte {
		var text string
		// The expression has found a string, and any string can be encoded.
		_ = json.Unmarshal(quoted, &text)
		quoted, _ = json.Marshal(h.Hide(text))
		return quoted
	}))
}
