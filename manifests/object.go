package manifests

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Object is a piece of another program's configuration, passed through with
// its values as written.
type Object map[string]json.RawMessage

// Merge returns o with over laid on it. Unlike MergeJSON it keeps a null, which
// has yet to delete a key of Kiln's own.
func (o Object) Merge(over Object) Object {
	if len(over) == 0 {
		return maps.Clone(o)
	}
	merged := Object{}
	maps.Copy(merged, o)
	for key, top := range over {
		if below, above := asObject(merged[key]), asObject(top); below != nil && above != nil {
			top = mustJSON(below.Merge(above))
		}
		merged[key] = top
	}
	return merged
}

// asObject returns nil for JSON that is not a mapping.
func asObject(raw json.RawMessage) (o Object) {
	_ = json.Unmarshal(raw, &o)
	return o
}

// mustJSON encodes values that are made of this package's types and valid JSON.
func mustJSON[T any](v T) json.RawMessage {
	raw, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return raw
}

func (d decoder) decodeObject(v *value, p keyPath) Object {
	o := Object{}
	for _, e := range v.entries {
		o[e.key] = d.decodeJSON(e.value, p.key(e.key), e.at)
	}
	return o
}

var (
	jsonNumber = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$`)
	// yamlNumber is a number to some YAML readers, and text or another number to others.
	yamlNumber = regexp.MustCompile(`^[-+]?(\d[\d_]*\.?\d*|\.\d+|0[xob][\da-fA-F_]+|\.(?i:inf|nan))$`)
)

// decodeJSON has no type to go by, so it refuses a scalar that YAML's versions read differently.
func (d decoder) decodeJSON(v *value, p keyPath, key Position) json.RawMessage {
	d.origins[p] = origin{key, v.at}
	switch lower := strings.ToLower(v.text); {
	case v.kind == kindMap:
		return mustJSON(d.decodeObject(v, p))
	case v.kind == kindList:
		items := make([]json.RawMessage, len(v.items))
		for i, item := range v.items {
			items[i] = d.decodeJSON(item, p.index(i), item.at)
		}
		return mustJSON(items)
	case v.kind == kindBroken:
		d.refuse(p)
	case v.isNull():
		return json.RawMessage("null")
	case !v.plain:
	case lower == "true", lower == "false":
		return json.RawMessage(lower)
	case jsonNumber.MatchString(v.text):
		return json.RawMessage(v.text)
	case slices.Contains([]string{"yes", "no", "on", "off"}, lower):
		d.fail(p, "%s may be a boolean or text; write true or false, or put it in quotes", v.text)
	case yamlNumber.MatchString(v.text):
		d.fail(p, "%s may be a number or text; write a plain decimal number, or put it in quotes", quote(v.text))
	}
	return mustJSON(v.text)
}
