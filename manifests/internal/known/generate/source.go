package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/mod/modfile"
)

// source is one release's modules, whose packages are parsed as they are asked for.
type source struct {
	files *token.FileSet
	// dirs are the modules' folders, by path.
	dirs     map[string]string
	packages map[string]*pkg
	// errs are the places that could not be understood, for which a table would lack a name.
	errs []error
}

// pkg has a package's declarations by name. A type's methods follow it.
type pkg struct {
	decls map[string][]decl
	// imports holds what any of its files imports.
	imports map[string]bool
}

// scope is what gives the names in one file their meaning.
type scope struct {
	pkg *pkg
	// imports are paths, by their name in the file.
	imports map[string]string
}

// decl is a function, a *ast.TypeSpec, or the value of a constant or variable.
type decl struct {
	scope
	node ast.Node
}

func newSource() *source {
	return &source{files: token.NewFileSet(), dirs: map[string]string{}, packages: map[string]*pkg{}}
}

// download has the go command fetch modules, outside any module of ours.
func (s *source) download(versions map[string]string) error {
	cmd := exec.Command("go", "mod", "download", "-json")
	for module, version := range versions {
		cmd.Args = append(cmd.Args, module+"@"+version)
	}
	cmd.Dir, cmd.Stderr = "/", os.Stderr
	out, failed := cmd.Output()
	for modules := json.NewDecoder(bytes.NewReader(out)); modules.More(); {
		var m struct{ Path, Dir, Error string }
		if err := modules.Decode(&m); err != nil {
			return err
		}
		if m.Error != "" {
			return fmt.Errorf("downloading %s: %s", m.Path, m.Error)
		}
		s.dirs[m.Path] = m.Dir
	}
	return failed
}

// downloadRequired fetches a module at the version that another requires, if that one does.
func (s *source) downloadRequired(by, module string) error {
	data, err := os.ReadFile(filepath.Join(s.dirs[by], "go.mod"))
	if err != nil {
		return err
	}
	goMod, err := modfile.ParseLax("go.mod", data, nil)
	if err != nil {
		return err
	}
	for _, r := range goMod.Require {
		if r.Mod.Path == module {
			return s.download(map[string]string{module: r.Mod.Version})
		}
	}
	return nil
}

func (s *source) fail(at ast.Node, what string) {
	s.errs = append(s.errs, fmt.Errorf("%s: %s", s.files.Position(at.Pos()), what))
}

// load gives an empty package for a path that the modules lack.
func (s *source) load(importPath string) *pkg {
	if p := s.packages[importPath]; p != nil {
		return p
	}
	p := &pkg{map[string][]decl{}, map[string]bool{}}
	s.packages[importPath] = p
	linux := build.Default
	linux.GOOS, linux.GOARCH = "linux", "amd64"
	for module, root := range s.dirs {
		below, ok := strings.CutPrefix(importPath+"/", module+"/")
		if !ok {
			continue
		}
		names, _ := filepath.Glob(filepath.Join(root, below, "*.go"))
		for _, name := range names {
			if match, _ := linux.MatchFile(filepath.Split(name)); !match || strings.HasSuffix(name, "_test.go") || strings.HasSuffix(name, ".pb.go") {
				continue
			}
			file, err := parser.ParseFile(s.files, name, nil, parser.SkipObjectResolution)
			if err != nil {
				s.errs = append(s.errs, err)
				continue
			}
			p.add(file)
		}
	}
	return p
}

func (p *pkg) add(file *ast.File) {
	in := scope{p, map[string]string{}}
	for _, spec := range file.Imports {
		imported, _ := strconv.Unquote(spec.Path.Value)
		name := path.Base(imported)
		if spec.Name != nil {
			name = spec.Name.Name
		}
		in.imports[name], p.imports[imported] = imported, true
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch n := node.(type) {
		case *ast.FuncDecl:
			name := n.Name.Name
			if n.Recv != nil {
				name = strings.TrimPrefix(types.ExprString(n.Recv.List[0].Type), "*")
			}
			p.decls[name] = append(p.decls[name], decl{in, n})
		case *ast.TypeSpec:
			p.decls[n.Name.Name] = append([]decl{{in, n}}, p.decls[n.Name.Name]...)
		case *ast.ValueSpec:
			for i, value := range n.Values {
				p.decls[n.Names[i].Name] = []decl{{in, value}}
			}
		default:
			return true
		}
		return false
	})
}

// lookup returns what a name, plain or with its package, is declared as.
func (s *source) lookup(in scope, name ast.Node) []decl {
	switch n := name.(type) {
	case *ast.Ident:
		return in.pkg.decls[n.Name]
	case *ast.SelectorExpr:
		if x, ok := n.X.(*ast.Ident); ok && in.imports[x.Name] != "" {
			return s.load(in.imports[x.Name]).decls[n.Sel.Name]
		}
	}
	return nil
}

// text returns the value of a constant string, or "".
func (s *source) text(in scope, e ast.Node) string {
	switch e := e.(type) {
	case *ast.BasicLit:
		text, _ := strconv.Unquote(e.Value)
		return text
	case *ast.CallExpr: // A conversion.
		if len(e.Args) == 1 {
			return s.text(in, e.Args[0])
		}
	}
	if d := s.lookup(in, e); len(d) == 1 {
		return s.text(d[0].scope, d[0].node)
	}
	return ""
}
