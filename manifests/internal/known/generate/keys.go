package main

import (
	"go/ast"
	"go/types"
	"reflect"
	"slices"
	"strings"
)

// ownForms are the types that decode themselves, with their names in the table.
var ownForms = map[string]string{
	"Duration": "duration", "TimeOrMetaDuration": "duration-or-int", "Quantity": "quantity", "QuantityValue": "quantity", "Time": "string",
}

// keys lists the JSON keys of a type with their types. Below a list or a map, * stands for any item.
func (s *source) keys(importPath, name string) map[string]string {
	found := map[string]string{}
	s.describe(found, "", scope{pkg: s.load(importPath)}, ast.NewIdent(name))
	delete(found, "")
	return found
}

func (s *source) describe(found map[string]string, key string, in scope, t ast.Expr) {
	below := func(name string) string { return strings.TrimPrefix(key+"."+name, ".") }
	switch t := t.(type) {
	case *ast.StarExpr:
		s.describe(found, key, in, t.X)
	case *ast.ArrayType:
		found[key] = "list"
		s.describe(found, below("*"), in, t.Elt)
	case *ast.MapType:
		found[key] = "map"
		s.describe(found, below("*"), in, t.Value)
	case *ast.StructType:
		found[key] = "struct"
		for _, f := range t.Fields.List {
			var name string
			if f.Tag != nil {
				name, _, _ = strings.Cut(reflect.StructTag(s.text(in, f.Tag)).Get("json"), ",")
			}
			switch {
			case name == "-", len(f.Names) > 0 && !f.Names[0].IsExported():
			case name != "":
				s.describe(found, below(name), in, f.Type)
			case len(f.Names) == 0:
				s.describe(found, key, in, f.Type)
			default:
				s.describe(found, below(f.Names[0].Name), in, f.Type)
			}
		}
	default:
		s.describeNamed(found, key, in, t)
	}
}

func (s *source) describeNamed(found map[string]string, key string, in scope, t ast.Expr) {
	name := types.ExprString(t)
	if slices.Contains([]string{"bool", "string", "int32", "int64", "uint32", "float32", "float64"}, name) {
		found[key] = name
		return
	}
	decls := s.lookup(in, t)
	if len(decls) == 0 {
		s.fail(t, "the type "+name+" is not known")
		return
	}
	spec := decls[0].node.(*ast.TypeSpec)
	decodesItself := slices.ContainsFunc(decls[1:], func(d decl) bool { return strings.HasPrefix(d.node.(*ast.FuncDecl).Name.Name, "Unmarshal") })
	switch form, own := ownForms[spec.Name.Name]; {
	case own:
		found[key] = form
	case decodesItself:
		s.fail(t, name+" decodes itself; add it to ownForms")
	default:
		s.describe(found, key, decls[0].scope, spec.Type)
	}
}
