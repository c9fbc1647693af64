package manifests

import (
	"encoding"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// field is one key of a struct, named by its JSON tag.
type field struct {
	key string
	reflect.StructField
}

// fields lists a struct's keys, with those of the structs that it embeds.
func fields(t reflect.Type) []field {
	var all []field
	for _, f := range reflect.VisibleFields(t) {
		if key, _, _ := strings.Cut(f.Tag.Get("json"), ","); key != "" && key != "-" && f.Tag.Get("manifest") != "-" {
			all = append(all, field{key, f})
		}
	}
	return all
}

func findField(all []field, key string) (field, bool) {
	i := slices.IndexFunc(all, func(f field) bool { return f.key == key })
	if i < 0 {
		return field{}, false
	}
	return all[i], true
}

// shapeOf is the kind of YAML value that a setting of type t is written as.
func shapeOf(t reflect.Type) kind {
	switch {
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return kindScalar
	case t.Kind() == reflect.Slice:
		return kindList
	case t.Kind() == reflect.Struct, t.Kind() == reflect.Map:
		return kindMap
	}
	return kindScalar
}

// decoder stores values in a manifest's settings.
type decoder struct {
	*report
	// trial is set where all that counts is whether the value fits.
	trial bool
}

// decode stores v over the defaults in dst, and records where it was written.
func (d decoder) decode(dst reflect.Value, v *value, p keyPath, key Position) {
	from := origin{key, key}
	if v.kind == kindScalar && !v.isNull() {
		from.value = v.at
	}
	d.origins[p] = from

	switch want := shapeOf(dst.Type()); {
	case v.kind == kindBroken:
		d.refuse(p)
	case v.isNull() && want != kindScalar:
	case v.kind != want && dst.Type() == reflect.TypeFor[Secret]():
		d.fail(p, inlineSecret)
	case v.kind != want:
		d.fail(p, "%s", mismatch(want, v))
	case want == kindScalar:
		d.decodeScalar(dst, v.text, p)
	case want == kindList:
		dst.Set(reflect.MakeSlice(dst.Type(), len(v.items), len(v.items)))
		for i, item := range v.items {
			at := item.at
			if len(item.entries) > 0 {
				at = item.entries[0].at
			}
			d.decode(dst.Index(i), item, p.index(i), at)
		}
	case dst.Type() == reflect.TypeFor[Object]():
		dst.Set(reflect.ValueOf(d.decodeObject(v, p)))
	case dst.Kind() == reflect.Struct:
		d.decodeStruct(dst, v, p)
	default:
		d.decodeMap(dst, v, p)
	}
}

func (d decoder) decodeMap(dst reflect.Value, v *value, p keyPath) {
	dst.Set(reflect.MakeMap(dst.Type()))
	var inner []field
	if elem := dst.Type().Elem(); elem.Kind() == reflect.Struct {
		inner = fields(elem)
	}
	for _, e := range v.entries {
		if _, slipped := findField(inner, e.key); slipped && e.value.kind != kindMap && !e.value.isNull() {
			d.failAt(e.at, p.key(e.key), "a name belongs here, with %s inside it; indent it further", e.key)
			d.refuse(p.key(e.key))
		}
		item := reflect.New(dst.Type().Elem()).Elem()
		d.decode(item, e.value, p.key(e.key), e.at)
		dst.SetMapIndex(reflect.ValueOf(e.key).Convert(dst.Type().Key()), item)
	}
}

func mismatch(want kind, got *value) string {
	switch want {
	case kindList:
		return "takes a list, not " + got.describe() + "; write [a, b], or each item on a line that begins with \"- \""
	case kindMap:
		return "takes a mapping, not " + got.describe() + "; write key: value, with a space after the colon"
	default:
		return "takes one value, not " + got.describe() + "; quote text that holds \": \" or begins with { or ["
	}
}

func (d decoder) decodeStruct(dst reflect.Value, v *value, p keyPath) {
	all := fields(dst.Type())
	for _, e := range v.entries {
		f, known := findField(all, e.key)
		switch {
		case p == "" && strings.HasPrefix(e.key, "x-"): // a place for anchors
		case !known:
			d.unknownKey(all, v, e, p)
		case e.value.isNull():
			d.blanks[p.key(e.key)] = e.at
		default:
			d.decode(dst.FieldByIndex(f.Index), e.value, p.key(e.key), e.at)
		}
	}
}

func (d decoder) unknownKey(all []field, in *value, e entry, p keyPath) {
	if d.full() || d.trial {
		d.failAt(e.at, p.key(e.key), "unknown key")
		return
	}
	keys := make([]string, len(all))
	for i, f := range all {
		keys[i] = f.key
	}
	meant := closest(e.key, keys)
	remedy := suggest(e.key, keys)
	switch homes := likelyHomes(e, p); {
	case len(homes) == 0:
	case meant != "":
		remedy += " As it is spelt, it belongs under " + either(homes)
	case homes[0] == topLevel:
		remedy = "it belongs at " + topLevel + ", so check its indentation"
		d.flaw(pathOf(e.key))
	default:
		remedy = "it belongs under " + either(homes)
	}
	if key, _, cramped := strings.Cut(e.key, ":"); cramped && slices.Contains(keys, key) {
		meant, remedy = key, "put a space after the colon"
	}
	d.failAt(e.at, p.key(e.key), "unknown key; %s", remedy)
	// That the right key is missing is the same mistake.
	if meant != "" && in.find(meant) < 0 {
		d.refuse(p.key(meant))
	}
}

func (d decoder) decodeScalar(dst reflect.Value, text string, p keyPath) {
	var err error
	switch ptr := dst.Addr().Interface().(type) {
	case *netip.Prefix:
		*ptr, err = parseRange(text)
	case *netip.Addr:
		*ptr, err = parseAddress(text)
	case encoding.TextUnmarshaler:
		err = ptr.UnmarshalText([]byte(text))
	case *int:
		// YAML's versions disagree on whether a leading zero means octal.
		if *ptr, err = strconv.Atoi(text); err != nil || len(text) > 1 && text[0] == '0' {
			err = Inputf("%s is not a whole number; write it in plain digits, with no leading zero", quote(text))
		}
	case *bool:
		if *ptr = strings.EqualFold(text, "true"); !*ptr && !strings.EqualFold(text, "false") {
			err = Inputf("%s is not a boolean; write true or false", quote(text))
		}
	default:
		dst.SetString(text)
	}
	if err != nil {
		d.fail(p, "%v", err)
	}
}
