package main

import (
	"go/ast"
	"go/types"
	"regexp"
	"slices"
	"strings"
)

var (
	// flagSet matches what these projects call their sets of flags.
	flagSet = regexp.MustCompile(`(?i)(^|\.)(\w*fs|flags|\w*flagset|flag|pflag|local)$|Flags\(\)$|FlagSet\(.*\)$`)
	// intoVariable are the methods that take a variable and then the name, and byName those that begin with the name.
	intoVariable = regexp.MustCompile(`^\w*Var(PF?)?$`)
	byName       = regexp.MustCompile(`^(Bool|Duration|Float64|Func|U?[iI]nt(32|64)?|String(Slice|Array)?)P?$`)
	// adopts are the functions that are told which flag of another set to offer.
	adopts = regexp.MustCompile(`^([rR]egister(Deprecated|Pflag)?|pflagRegister|AddFlag)$`)
)

// flags lists the flags that are defined in what a function can reach. A type
// reaches its methods, and the search ends at packages that know nothing of flags.
func (s *source) flags(importPath, function string) (names []string) {
	seen := map[ast.Node]bool{}
	for queue := slices.Clone(s.load(importPath).decls[function]); len(queue) > 0; queue = queue[1:] {
		d := queue[0]
		if seen[d.node] || !d.pkg.imports["flag"] && !d.pkg.imports["github.com/spf13/pflag"] && !d.pkg.imports["k8s.io/component-base/cli/flag"] {
			continue
		}
		seen[d.node] = true
		if t, ok := d.node.(*ast.TypeSpec); ok {
			// An interface's implementation has its name, unexported.
			queue = append(queue, d.pkg.decls[strings.ToLower(t.Name.Name[:1])+t.Name.Name[1:]]...)
		}
		var visit func(ast.Node) bool
		visit = func(node ast.Node) bool {
			queue = append(queue, s.lookup(d.scope, node)...)
			switch n := node.(type) {
			case *ast.CallExpr:
				names = append(names, s.defined(d, n)...)
			case *ast.SelectorExpr: // What follows the dot is not a name of this package.
				ast.Inspect(n.X, visit)
				return false
			case *ast.Field:
				ast.Inspect(n.Type, visit)
				return false
			case *ast.KeyValueExpr:
				// A command's flags are parsed before it runs.
				if key := types.ExprString(n.Key); key != "RunE" && key != "Run" {
					ast.Inspect(n.Value, visit)
				}
				return false
			}
			return true
		}
		ast.Inspect(d.node, visit)
	}
	return names
}

// defined returns the flags that a call defines.
func (s *source) defined(d decl, call *ast.CallExpr) []string {
	receiver, method := callee(call)
	var name ast.Expr
	switch {
	case adopts.MatchString(method) && len(call.Args) > 1 && flagSet.MatchString(types.ExprString(call.Args[len(call.Args)/3])):
		name = call.Args[len(call.Args)/3+1]
	case receiver == "flag" && method == "Lookup": // One of the global set, to be offered.
		name = call.Args[0]
	// The help pads its columns with a flag that no program has.
	case len(call.Args) < 3, receiver == "wideFS":
		return nil
	case intoVariable.MatchString(method):
		name = call.Args[1]
	case byName.MatchString(method) && flagSet.MatchString(receiver):
		name = call.Args[0]
	default:
		return nil
	}
	names := s.values(d, name)
	if len(names) == 0 {
		s.fail(call, "this flag's name cannot be worked out")
	}
	return names
}

func callee(call *ast.CallExpr) (receiver, name string) {
	if f, ok := call.Fun.(*ast.SelectorExpr); ok {
		return types.ExprString(f.X), f.Sel.Name
	}
	return "", types.ExprString(call.Fun)
}

// values returns the strings that an expression in d can be.
func (s *source) values(d decl, e ast.Expr) (all []string) {
	if call, ok := e.(*ast.CallExpr); ok && types.ExprString(call.Fun) == "fmt.Sprintf" && len(call.Args) == 2 {
		for _, value := range s.values(d, call.Args[1]) {
			all = append(all, strings.Replace(s.text(d.scope, call.Args[0]), "%s", value, 1))
		}
		return all
	}
	if text := s.text(d.scope, e); text != "" {
		return []string{text}
	}
	return slices.Concat(s.arguments(d, types.ExprString(e)), s.items(d, types.ExprString(e)))
}

// arguments returns the constants that a function's own package passes for one of its parameters.
func (s *source) arguments(d decl, parameter string) (all []string) {
	f, ok := d.node.(*ast.FuncDecl)
	if !ok {
		return nil
	}
	var parameters []string
	for _, field := range f.Type.Params.List {
		for _, name := range field.Names {
			parameters = append(parameters, name.Name)
		}
	}
	i := slices.Index(parameters, parameter)
	for _, decls := range d.pkg.decls {
		for _, caller := range decls {
			for node := range ast.Preorder(caller.node) {
				if call, ok := node.(*ast.CallExpr); ok && i >= 0 && len(call.Args) == len(parameters) {
					if _, name := callee(call); name == f.Name.Name {
						all = append(all, s.text(caller.scope, call.Args[i]))
					}
				}
			}
		}
	}
	return slices.DeleteFunc(all, func(text string) bool { return text == "" })
}

// items returns the strings over which a loop's variable ranges: those of the package's list of that name.
func (s *source) items(d decl, variable string) (all []string) {
	for node := range ast.Preorder(d.node) {
		loop, ok := node.(*ast.RangeStmt)
		if !ok || loop.Value == nil || types.ExprString(loop.Value) != variable {
			continue
		}
		over := types.ExprString(loop.X)
		for _, list := range d.pkg.decls[over[strings.LastIndexByte(over, '.')+1:]] {
			if literal, ok := list.node.(*ast.CompositeLit); ok {
				for _, item := range literal.Elts {
					all = append(all, s.text(list.scope, item))
				}
			}
		}
	}
	return all
}
