package manifests

import (
	"encoding/json"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the tables of keys in docs/reference/manifest.md")

const (
	referencePage   = "../docs/reference/manifest.md"
	referenceMarker = "<!-- The rest is made from the Go types: go test ./manifests -run Reference -update -->\n"
)

func TestReferenceIsCurrent(t *testing.T) {
	page, err := os.ReadFile(referencePage)
	if err != nil {
		t.Fatal(err)
	}
	prose, _, _ := strings.Cut(string(page), referenceMarker)
	ref := reference{t: t, comments: fieldComments(t), meanings: map[string]string{}}
	top := fields(reflect.TypeFor[Manifest]())
	base := reflect.ValueOf(defaults())
	ref.table("The top level")
	for _, f := range top {
		if shapeOf(f.Type) != kindScalar {
			ref.table("`" + f.key + "`")
		}
		ref.describe("", base.Type(), f, base.FieldByIndex(f.Index))
	}
	ref.table("Per-node settings")
	ref.describeFields("", reflect.ValueOf(Settings{}))

	var lines string
	for _, name := range sortedKeys(ref.meanings) {
		lines += name + "\t" + ref.meanings[name] + "\n"
	}
	for name, want := range map[string]string{referencePage: prose + referenceMarker + ref.String(), "meanings.txt": lines} {
		if *update {
			if err := os.WriteFile(name, []byte(want), 0o644); err != nil {
				t.Fatal(err)
			}
		} else if readFile(t, name) != want {
			t.Errorf("%s is stale; run go test ./manifests -run Reference -update", name)
		}
	}
}

// fieldComments maps Type.Field to the field's comment.
func fieldComments(t *testing.T) map[string]string {
	comments := map[string]string{}
	names, _ := filepath.Glob("*.go")
	for _, name := range names {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.TypeSpec); ok {
				if s, ok := spec.Type.(*ast.StructType); ok {
					for _, f := range s.Fields.List {
						for _, id := range f.Names {
							comments[spec.Name.Name+"."+id.Name] = strings.Join(strings.Fields(f.Doc.Text()), " ")
						}
					}
				}
			}
		}
	}
	return comments
}

type reference struct {
	strings.Builder
	t        *testing.T
	comments map[string]string
	// meanings are the comments as the page gives them, for the schema.
	meanings map[string]string
}

func (r *reference) table(title string) {
	fmt.Fprintf(r, "\n### %s\n\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n", title)
}

func (r *reference) describeFields(prefix string, v reflect.Value) {
	for _, f := range fields(v.Type()) {
		owner := v.Type()
		if len(f.Index) > 1 {
			owner = owner.Field(f.Index[0]).Type
		}
		if owner != reflect.TypeFor[Settings]() || prefix == "" {
			r.describe(prefix, owner, f, v.FieldByIndex(f.Index))
		}
	}
}

func (r *reference) describe(prefix string, owner reflect.Type, f field, v reflect.Value) {
	key := prefix + f.key
	if f.Type.Kind() == reflect.Struct && shapeOf(f.Type) == kindMap && f.Type != reflect.TypeFor[Settings]() {
		r.describeFields(key+".", v)
		return
	}
	meaning, ok := strings.CutPrefix(r.comments[owner.Name()+"."+f.Name], f.Name+" ")
	if !ok {
		r.t.Fatalf("%s.%s needs a comment that begins with its name", owner.Name(), f.Name)
	}
	meaning = strings.TrimPrefix(strings.TrimPrefix(meaning, "is "), "are ")
	r.meanings[owner.Name()+"."+f.Name] = strings.ToUpper(meaning[:1]) + meaning[1:]
	var byDefault string
	if !v.IsZero() && shapeOf(f.Type) == kindScalar {
		raw, _ := json.Marshal(v.Interface())
		byDefault = "`" + strings.Trim(string(raw), `"`) + "`"
	}
	fmt.Fprintf(r, "| `%s` | %s | %s | %s |\n", key, typeName(f.Type), byDefault, strings.ToUpper(meaning[:1])+meaning[1:])

	if kind := f.Type.Kind(); kind == reflect.Slice || kind == reflect.Map {
		if elem := f.Type.Elem(); elem.Kind() == reflect.Struct && shapeOf(elem) == kindMap {
			r.describeFields(key+map[reflect.Kind]string{reflect.Slice: "[].", reflect.Map: ".NAME."}[kind], reflect.Zero(elem))
		}
	}
}

func typeName(t reflect.Type) string {
	if name, ok := map[string]string{"Prefix": "range", "PrefixV6": "range", "Addr": "address", "Size": "size", "int": "number", "bool": "boolean", "Object": "any mapping"}[t.Name()]; ok {
		return name
	}
	return map[kind]string{kindScalar: "text", kindList: "list", kindMap: "mapping"}[shapeOf(t)]
}
