// Package vars holds other installers' variables. Their values have no schema, so
// each is nil, a bool, an int, a float64, a string, a []any, a map[string]any,
// Verbatim or Unknown.
package vars

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/manifests"
)

// Var is one place where the input sets a variable.
type Var struct {
	Name  string
	Value any
	At    manifests.Position
}

// Set is variables by name.
type Set map[string]*Var

// Verbatim is text that is not a template, whatever it holds.
type Verbatim string

// Unknown is a value that cannot be had from the files alone.
type Unknown struct {
	// Why completes a sentence that begins with the variable's name. It quotes no value.
	Why string
	// Fact is set if the value is exactly that fact of a machine.
	Fact string
	// Undefined is set for a name that nothing defines.
	Undefined bool
}

// Unknownf is an Unknown with a reason and nothing more.
func Unknownf(format string, args ...any) Unknown { return Unknown{Why: fmt.Sprintf(format, args...)} }

// Fact stands for something that only a running machine knows.
func Fact(path string) Unknown { return Unknown{Why: "needs the fact " + path, Fact: path} }

// FindUnknown returns the first Unknown at any depth of v.
func FindUnknown(v any) (Unknown, bool) {
	switch v := v.(type) {
	case Unknown:
		return v, true
	case []any:
		for _, item := range v {
			if u, ok := FindUnknown(item); ok {
				return Unknown{Why: u.Why}, true
			}
		}
	case map[string]any:
		for _, key := range Keys(v) {
			if u, ok := FindUnknown(v[key]); ok {
				return Unknown{Why: u.Why}, true
			}
		}
	}
	return Unknown{}, false
}

// Expand returns a copy of v in which each string has been through f.
func Expand(v any, f func(string) any) any {
	switch v := v.(type) {
	case string:
		return f(v)
	case Verbatim:
		return string(v)
	}
	return mapItems("", v, func(_ string, item any) any { return Expand(item, f) })
}

// mapItems copies a list or a mapping through f, in order. A list's items go by the list's name.
func mapItems(name string, v any, f func(name string, item any) any) any {
	switch v := v.(type) {
	case []any:
		out := make([]any, len(v))
		for i, item := range v {
			out[i] = f(name, item)
		}
		return out
	case map[string]any:
		out := make(map[string]any, len(v))
		for _, key := range Keys(v) {
			out[key] = f(key, v[key])
		}
		return out
	}
	return v
}

// Size counts the values in v, and text by its bytes. It stops soon after limit.
func Size(v any, limit int) int {
	n := 1
	switch v := v.(type) {
	case string:
		n += len(v)
	case []any:
		for i := 0; i < len(v) && n <= limit; i++ {
			n += Size(v[i], limit-n)
		}
	case map[string]any:
		for key, item := range v {
			if n <= limit {
				n += len(key) + Size(item, limit-n)
			}
		}
	}
	return n
}

// Keys returns a map's keys in order.
func Keys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// List turns a slice into a value.
func List[T any](items []T) []any {
	out := make([]any, len(items))
	for i, item := range items {
		out[i] = item
	}
	return out
}

// Text is Python's str.
func Text(v any) string {
	var parts []string
	switch v := v.(type) {
	case nil:
		return "None"
	case string:
		return v
	case bool:
		if v {
			return "True"
		}
		return "False"
	case float64:
		if v == float64(int(v)) {
			return strconv.Itoa(int(v)) + ".0"
		}
	case []any:
		for _, item := range v {
			parts = append(parts, repr(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case map[string]any:
		for _, key := range Keys(v) {
			parts = append(parts, repr(key)+": "+repr(v[key]))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return fmt.Sprint(v)
}

var escapes = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\n", `\n`)

func repr(v any) string {
	if s, ok := v.(string); ok {
		return "'" + escapes.Replace(s) + "'"
	}
	return Text(v)
}

// Empty reports whether v is nothing, or text or a collection with nothing in it.
func Empty(v any) bool {
	switch v := v.(type) {
	case []any:
		return len(v) == 0
	case map[string]any:
		return len(v) == 0
	}
	return v == nil || v == ""
}

// Bool reads v as Ansible's bool filter does, and reports whether it is a word for either value.
func Bool(v any) (value, ok bool) {
	switch strings.ToLower(Text(v)) {
	case "true", "yes", "on", "1":
		return true, true
	case "false", "no", "off", "0":
		return false, true
	}
	return false, false
}

// Withheld takes the place of a secret, so that no template can carry one into the output.
const Withheld = "kiln-withheld-secret"

var secretName = regexp.MustCompile(`(?i)(^|[-_.:/]|\b)(pass|pwd|pw|psk|(api|access|private|secret)[-_]?key|credentials?)$|(password|passwd|passphrase|secrets?|token)([-_]?(value|hash|b64|base64|\d+))?$|_key$`)

// IsSecret goes by the name of a variable, a flag or a key.
func IsSecret(name string) bool { return secretName.MatchString(name) }

// Withhold returns v, the value of name, with each secret in it replaced by Withheld.
func Withhold(name string, v any) any {
	switch v := v.(type) {
	case nil, bool:
	case []any, map[string]any:
		return mapItems(name, v, Withhold)
	default:
		if text, _ := v.(string); v != "" && IsSecret(name) || strings.Contains(text, "PRIVATE KEY-----") {
			return Withheld
		}
	}
	return v
}
