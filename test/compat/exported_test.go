package compat

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestExportedNamesStay(t *testing.T) { eachRelease(t, checkExported) }

func checkExported(r release) {
	r.skipIfUnreleased()
	now := exported(r)
	if r.recording {
		r.write("exported.txt", []byte(strings.Join(slices.Sorted(maps.Keys(now.lines)), "\n")+"\n"))
	}
	for line := range strings.Lines(string(r.read("exported.txt"))) {
		line = strings.TrimSpace(line)
		if holder, _, _ := strings.Cut(line, "."); !now.lines[line] && !now.aliases[holder] {
			r.Errorf("%s is gone, or has another signature", line)
		}
	}
}

// surface has a line for each exported name, such as "builder/layout Entry.String() (string)".
type surface struct {
	lines map[string]bool
	// aliases are types whose members are declared elsewhere.
	aliases map[string]bool
}

// exported reads the source, so that the files of every system count.
func exported(r release) surface {
	s, root := surface{map[string]bool{}, map[string]bool{}}, os.DirFS("../..")
	for _, top := range []string{"bootstrap", "builder", "layers", "manifests"} {
		r.check(fs.WalkDir(root, top, func(name string, d fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case d.Name() == "internal", d.Name() == "testdata":
				return fs.SkipDir
			case path.Ext(name) == ".go" && !strings.HasSuffix(name, "_test.go"):
				s.addFile(path.Dir(name)+" ", must(parser.ParseFile(token.NewFileSet(), name, must(fs.ReadFile(root, name)), parser.SkipObjectResolution)))
			}
			return nil
		}))
	}
	return s
}

func (s surface) addFile(pkg string, file *ast.File) {
	if file.Name.Name == "main" || !ast.FileExports(file) {
		return
	}
	ast.Inspect(file, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.FuncDecl:
			if n.Recv == nil {
				s.add(pkg, n.Type, n.Name)
			} else if holder := strings.TrimPrefix(types.ExprString(n.Recv.List[0].Type), "*"); ast.IsExported(holder) {
				s.add(pkg+holder+".", n.Type, n.Name)
			}
		case *ast.ValueSpec:
			s.add(pkg, nil, n.Names...)
		case *ast.TypeSpec:
			s.add(pkg, nil, n.Name)
			s.aliases[pkg+n.Name.Name] = n.Assign.IsValid()
			ast.Inspect(n.Type, func(member ast.Node) bool {
				field, ok := member.(*ast.Field)
				if ok {
					s.add(pkg+n.Name.Name+".", field.Type, field.Names...)
				}
				return !ok
			})
		default:
			return true
		}
		return false
	})
}

func (s surface) add(prefix string, kind ast.Expr, names ...*ast.Ident) {
	var signature string
	if f, ok := kind.(*ast.FuncType); ok {
		signature = strings.TrimSuffix(typesOf(f.Params)+" "+typesOf(f.Results), " ()")
	}
	for _, name := range names {
		if name.IsExported() {
			s.lines[prefix+name.Name+signature] = true
		}
	}
}

// qualifier is left out, since a type may move to another package and stay as an alias.
var qualifier = regexp.MustCompile(`\w+\.\b`)

func typesOf(list *ast.FieldList) string {
	var all []string
	if list != nil {
		for _, f := range list.List {
			all = append(all, slices.Repeat([]string{qualifier.ReplaceAllString(types.ExprString(f.Type), "")}, max(len(f.Names), 1))...)
		}
	}
	return "(" + strings.Join(all, ", ") + ")"
}
