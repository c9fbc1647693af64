package gobuild

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var mainClause = regexp.MustCompile(`(?m)^package main\b`)

const foldedMain = `package main

import (
	"os"
	"path/filepath"
%s)

func main() {
	switch filepath.Base(os.Args[0]) {
%s	default:
		os.Stderr.WriteString(os.Args[0] + ": this program acts as the command that it is named after, and has none of that name\n")
		os.Exit(2)
	}
}
`

// fold makes one main package of several. Go cannot import those, so their files are copied under another package clause.
func (t *Tool) fold(ctx context.Context, job Job, env []string, program Program) (Program, error) {
	const format = `-f={{range .GoFiles}}{{$.ImportPath}} {{$.Dir}}/{{.}}{{"\n"}}{{end}}`
	out, err := t.run(ctx, job.Dir, slices.Concat(env, t.listing), job.Count,
		slices.Concat([]string{"list", "-buildvcs=false", "-tags=" + program.Tags, format}, strings.Fields(program.Package))...)
	if err != nil {
		return program, err
	}
	module, err := t.run(ctx, job.Dir, env, job.Count, "list", "-m")
	if err != nil {
		return program, err
	}
	files := map[string][]byte{}
	for line := range strings.Lines(string(out)) {
		if pkg, file, ok := strings.Cut(strings.TrimSpace(line), " "); ok {
			text, err := os.ReadFile(file)
			if err != nil {
				return program, err
			}
			files[path.Join(path.Base(pkg), filepath.Base(file))] = mainClause.ReplaceAll(text, []byte("package command"))
		}
	}
	var imports, cases string
	for i, pkg := range strings.Fields(program.Package) {
		name := path.Base(pkg)
		files[name+"/kiln_entry.go"] = []byte("package command\n\nvar KilnEntry = main\n")
		imports += fmt.Sprintf("\tc%d %q\n", i, path.Join(strings.TrimSpace(string(module)), program.Name, name))
		cases += fmt.Sprintf("\tcase %q:\n\t\tc%d.KilnEntry()\n", name, i)
	}
	files["main.go"] = fmt.Appendf(nil, foldedMain, imports, cases)
	for name, text := range files {
		name = filepath.Join(job.Dir, program.Name, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
			return program, err
		}
		if err := os.WriteFile(name, text, 0o666); err != nil {
			return program, err
		}
	}
	program.Package = "./" + program.Name
	return program, nil
}
