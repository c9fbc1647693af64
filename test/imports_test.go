// Package test holds the rules that the source tree as a whole must keep.
package test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/kiln/kiln/"

// common is what nodes, the rendezvous and operators may all use. It imports none of them.
var common = []string{
	"manifests", "builder/osimage", "builder/oci",
	"bootstrap/protocol", "bootstrap/client", "bootstrap/payload", "bootstrap/pki", "bootstrap/kube", "bootstrap/internal",
}

func commonAnd(dirs ...string) []string { return slices.Concat(common, dirs) }

// mayImport is the table in docs/design.md. A file obeys the longest folder that holds it, and may import all of that folder.
var mayImport = map[string][]string{
	"manifests": {},
	"layers":    {"manifests"},

	"builder":         {"layers", "manifests"},
	"builder/lock":    {"manifests"},
	"builder/osimage": {"manifests"},
	"builder/oci":     {"manifests", "builder/osimage"},

	"bootstrap/protocol":   {"manifests"},
	"bootstrap/client":     common,
	"bootstrap/payload":    common,
	"bootstrap/pki":        {},
	"bootstrap/kube":       {},
	"bootstrap/internal":   common,
	"bootstrap/keyring":    common,
	"bootstrap/node":       common,
	"bootstrap/rendezvous": commonAnd("bootstrap/keyring"),
	"bootstrap/operator":   commonAnd("bootstrap/keyring", "builder"),
	// The lab plays the firmware for its containers, so it reads their slots.
	"bootstrap/lab": commonAnd("bootstrap/keyring", "bootstrap/node/slot"),

	"cmd/kiln":      {"manifests", "layers", "builder", "bootstrap"},
	"cmd/kiln-boot": commonAnd("bootstrap/node"),
	"ci":            {},
	"test":          {"manifests", "layers", "builder", "bootstrap"},
}

func within(path, dir string) bool { return strings.HasPrefix(path+"/", dir+"/") }

// folderOf returns the key of mayImport that governs a file.
func folderOf(path string) (folder string) {
	for dir := range mayImport {
		if within(path, dir) && len(dir) > len(folder) {
			folder = dir
		}
	}
	return folder
}

func TestImportsFollowTheDesign(t *testing.T) {
	root := os.DirFS("..")
	checked := 0
	err := fs.WalkDir(root, ".", func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && path != "." && (d.Name() == "testdata" || path == "out" || strings.ContainsAny(d.Name()[:1], "._")):
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		top := folderOf(path)
		allowed, known := mayImport[top]
		if !known {
			t.Errorf("%s is in a folder that the design does not have", path)
		}
		// Parsing, unlike go list, also sees the files of other systems and build tags.
		file, err := parser.ParseFile(token.NewFileSet(), "../"+path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		// What imports testing serves tests, which may import anything.
		if slices.ContainsFunc(file.Imports, func(s *ast.ImportSpec) bool { return s.Path.Value == `"testing"` }) {
			return nil
		}
		for _, spec := range file.Imports {
			if imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours {
				checked++
				if !within(imported, top) && !slices.ContainsFunc(allowed, func(dir string) bool { return within(imported, dir) }) {
					t.Errorf("%s imports %s, and may import only %s and %v", path, imported, top, allowed)
				}
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d imports: %v", checked, err)
	}
}
