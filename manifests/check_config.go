package manifests

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// config checks a program's configuration against that program's own types.
type config struct {
	upstream
	program string
	// strategic allows the directives of a strategic merge patch, such as $patch.
	strategic bool
}

func (c config) section() string { return c.program + " config" }

// checkFields checks a struct, whose keys begin with prefix in the table.
func (c config) checkFields(o Object, prefix string, p keyPath) {
	for _, key := range sortedKeys(o) {
		switch _, ok := c.table().Kind(c.section(), prefix+key); {
		case c.skips(p.key(key)), c.isDirective(key):
		case !ok || strings.Contains(key, "."):
			c.unknown(p.key(key), c.program+" has no such key", c.section(), prefix, key, c.homeOfKey(prefix, key))
		default:
			c.checkValue(o[key], prefix+key, p.key(key))
		}
	}
}

func (c config) isDirective(key string) bool { return c.strategic && strings.HasPrefix(key, "$") }

func (c config) homeOfKey(prefix, key string) string {
	var homes []string
	for _, name := range c.table().Names(c.section()) {
		switch {
		case name == prefix+key:
			return "write each part of it as a key inside the one before"
		case name == key, prefix == "" && strings.HasSuffix(name, "."+key) && !strings.Contains(name, "*"):
			homes = append(homes, "config."+name)
		}
	}
	if len(homes) > 0 {
		return "it has " + either(homes)
	}
	for _, flag := range c.table().Names(c.program + " flags") {
		if prefix == "" && fold(flag) == fold(key) {
			return fmt.Sprintf("set %s in %s.args", flag, c.program)
		}
	}
	return ""
}

func (c config) checkValue(raw json.RawMessage, name string, p keyPath) {
	kind, _ := c.table().Kind(c.section(), name)
	if string(raw) == "null" || c.skips(p) {
		return
	}
	if want := wanted(kind, raw); want != "" {
		c.refuse(c.r.nearest(p).value, p, true, "%s takes %s, not %s%s", c.program, want, describeJSON(kind, raw), requote(kind, raw))
		return
	}
	switch o := asObject(raw); kind {
	case "struct":
		c.checkFields(o, name+".", p)
	case "list":
		for i, item := range asList(raw) {
			if !c.strategic || asObject(item)["$patch"] == nil {
				c.checkValue(item, name+".*", p.index(i))
			}
		}
	case "map":
		for _, key := range sortedKeys(o) {
			if value := string(o[key]); name == "featureGates" && (value == "true" || value == "false") {
				c.checkGate(key, value == "true", p.key(key))
			} else if !c.isDirective(key) {
				c.checkValue(o[key], name+".*", p.key(key))
			}
		}
	}
}

var anyQuantity = regexp.MustCompile(`^[-+]?[\d.]+([numkMGTPE]|[KMGTPE]i|[eE][-+]?\d+)?$`)

// wanted describes a kind of the table's if the value is not of it, and else returns "".
func wanted(kind string, raw json.RawMessage) string {
	// YAML stands between Kiln and the program, so 5.0 and 1e3 arrive as whole numbers.
	number, err := strconv.ParseFloat(string(raw), 64)
	isNumber, isText := err == nil, raw[0] == '"'
	within := func(least, most float64) bool {
		return isNumber && number == math.Trunc(number) && number >= least && number <= most
	}
	_, errDuration := time.ParseDuration(asText(raw))
	var fits bool
	var want string
	switch kind {
	case "struct", "map":
		fits, want = raw[0] == '{', "a mapping"
	case "list":
		fits, want = raw[0] == '[', "a list"
	case "string":
		fits, want = isText, "a string"
	case "bool":
		fits, want = string(raw) == "true" || string(raw) == "false", "a boolean (true or false)"
	case "int32":
		fits, want = within(math.MinInt32, math.MaxInt32), "a whole number (int32)"
	case "uint32":
		fits, want = within(0, math.MaxUint32), "a whole number (uint32)"
	case "int64":
		fits, want = within(math.MinInt64, math.MaxInt64), "a whole number (int64)"
	case "float32", "float64":
		fits, want = isNumber, "a number"
	case "duration", "duration-or-int":
		fits, want = errDuration == nil || kind != "duration" && within(math.MinInt64, math.MaxInt64), "a duration such as 30s or 1h5m"
	case "quantity":
		fits, want = isNumber || anyQuantity.MatchString(strings.TrimSpace(asText(raw))), "a quantity such as 100Mi"
	}
	if fits {
		return ""
	}
	return want
}

func describeJSON(kind string, raw json.RawMessage) string {
	switch raw[0] {
	case '{':
		return "a mapping"
	case '[':
		return "a list"
	case '"':
		// Text that lacks its brackets may be a secret, such as an HTTP header's value.
		if kind == "list" || kind == "map" || kind == "struct" {
			return "a string"
		}
		return "the string " + quote(asText(raw))
	}
	return fmt.Sprintf("%.80s", raw)
}

// requote is the remedy, if there is one, for a value that lacks only quotes or brackets, or has quotes too many.
func requote(kind string, raw json.RawMessage) string {
	switch text := asText(raw); {
	case raw[0] == '{' || raw[0] == '[':
	case kind == "list":
		return "; put it in [brackets]"
	case kind == "string":
		return "; write " + quote(string(raw)) + " in quotes"
	case (text == "true" || text == "false" || jsonNumber.MatchString(text)) && wanted(kind, []byte(text)) == "":
		return "; remove the quotes"
	}
	return ""
}
