package manifests

import (
	_ "embed"
	"encoding/json"
	"reflect"
	"strings"
)

// meanings has a line for each field: Type.Field, a tab and its comment. The
// test that writes docs/reference/manifest.md writes it too.
//
//go:embed meanings.txt
var meanings string

// schema is the part of JSON Schema that the manifest needs.
type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Enum        json.RawMessage    `json:"enum,omitempty"`
	Default     json.RawMessage    `json:"default,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Patterns    map[string]*schema `json:"patternProperties,omitempty"`
	// Others is false, or the schema of a map's values.
	Others json.RawMessage `json:"additionalProperties,omitempty"`
	Items  *schema         `json:"items,omitempty"`
}

// Schema returns a JSON Schema of the manifest, for editors. It knows keys and
// shapes; only Parse knows whether the values make a cluster.
func Schema() []byte {
	s := schemaOf(reflect.ValueOf(defaults()))
	s.Dialect, s.Description = "http://json-schema.org/draft-07/schema#", "A Kiln cluster."
	s.Type, s.Required, s.Patterns = []string{"object"}, []string{"apiVersion", "name"}, map[string]*schema{"^x-": {}}
	s.Properties["apiVersion"].Enum = mustJSON([]string{APIVersion})
	text, err := json.MarshalIndent(s, "", " ")
	if err != nil {
		panic(err)
	}
	return append(text, '\n')
}

// schemaOf takes a setting's default. Any key may be left without a value.
func schemaOf(v reflect.Value) *schema {
	switch t := v.Type(); {
	case t == reflect.TypeFor[Object]():
		return &schema{Type: []string{"object", "null"}}
	case shapeOf(t) == kindScalar:
		return scalarSchema(v)
	case t.Kind() == reflect.Slice:
		return &schema{Type: []string{"array", "null"}, Items: schemaOf(reflect.Zero(t.Elem()))}
	case t.Kind() == reflect.Map:
		return &schema{Type: []string{"object", "null"}, Others: mustJSON(schemaOf(reflect.Zero(t.Elem())))}
	}
	s := &schema{Type: []string{"object", "null"}, Properties: map[string]*schema{}, Others: mustJSON(false)}
	for _, f := range fields(v.Type()) {
		owner := v.Type()
		if len(f.Index) > 1 {
			owner = owner.FieldByIndex(f.Index[:len(f.Index)-1]).Type
		}
		property := schemaOf(v.FieldByIndex(f.Index))
		_, rest, _ := strings.Cut("\n"+meanings, "\n"+owner.Name()+"."+f.Name+"\t")
		property.Description, _, _ = strings.Cut(rest, "\n")
		s.Properties[f.key] = property
	}
	return s
}

func scalarSchema(v reflect.Value) *schema {
	// Kiln reads text as it is written, so 1.30 and true are text too.
	s := &schema{Type: []string{"string", "number", "boolean", "null"}}
	switch v.Interface().(type) {
	case int:
		s.Type = []string{"integer", "null"}
	case bool:
		s.Type = []string{"boolean", "null"}
	case Duty:
		s.Enum = mustJSON(duties)
	}
	if !v.IsZero() {
		s.Default = mustJSON(v.Interface())
	}
	return s
}
