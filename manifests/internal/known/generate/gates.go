package main

import (
	"cmp"
	"go/ast"
	"go/types"
	"maps"
	"slices"
	"strings"

	"golang.org/x/mod/semver"
)

// gates lists the feature gates that some packages declare, each locked one with its value. The first package to name a gate decides.
func (s *source) gates(minor string, importPaths ...string) map[string]string {
	found := map[string]string{}
	for _, importPath := range importPaths {
		decls := s.load(importPath).decls
		for _, d := range slices.Concat(slices.Collect(maps.Values(decls))...) {
			for node := range ast.Preorder(d.node) {
				for _, entry := range gateEntries(node) {
					entry := entry.(*ast.KeyValueExpr)
					name := s.text(d.scope, entry.Key)
					if _, seen := found[name]; name == "" {
						s.fail(entry, "this gate's name is not a constant")
					} else if !seen {
						found[name] = s.lockOf(d.scope, minor, entry.Value.(*ast.CompositeLit))
					}
				}
			}
		}
	}
	return found
}

// gateEntries returns the entries of a literal map from gates to their specs.
func gateEntries(node ast.Node) []ast.Expr {
	if literal, ok := node.(*ast.CompositeLit); ok {
		if t, ok := literal.Type.(*ast.MapType); ok {
			if of := types.ExprString(t.Value); strings.HasSuffix(of, "VersionedSpecs") || strings.HasSuffix(of, "FeatureSpec") {
				return literal.Elts
			}
		}
	}
	return nil
}

// lockOf reads one spec, or of a list of them the last that holds in this minor version.
func (s *source) lockOf(in scope, minor string, specs *ast.CompositeLit) (locked string) {
	for node := range ast.Preorder(specs) {
		spec, ok := node.(*ast.CompositeLit)
		if !ok {
			continue
		}
		fields := map[string]string{}
		for _, field := range spec.Elts {
			if f, ok := field.(*ast.KeyValueExpr); ok {
				fields[types.ExprString(f.Key)] = cmp.Or(s.text(in, f.Value), types.ExprString(f.Value))
			}
		}
		switch {
		case semver.Compare("v"+fields["Version"], minor) > 0:
		case fields["LockToDefault"] == "true":
			locked = cmp.Or(fields["Default"], "false")
		default:
			locked = ""
		}
	}
	return locked
}
