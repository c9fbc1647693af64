package gobuild

import (
	"bytes"
	"fmt"
	goversion "go/version"
	"strings"

	"golang.org/x/mod/modfile"

	"github.com/kiln/kiln/builder/lock"
)

// goMod is the generated module. It lists every module that is imported from,
// so the go command has no cause to read, or to trust, any other.
func goMod(p lock.GoPins, name string) ([]byte, error) {
	if !goversion.IsValid(p.Toolchain) {
		return nil, fmt.Errorf("%q is not a release of Go", p.Toolchain)
	}
	f := new(modfile.File)
	if err := f.AddModuleStmt("kiln.build/" + name); err != nil {
		return nil, err
	}
	if err := f.AddGoStmt(p.Language); err != nil {
		return nil, err
	}
	for _, setting := range p.Debug {
		key, value, _ := strings.Cut(setting, "=")
		if strings.ContainsAny(setting, " \t\r\n") {
			return nil, fmt.Errorf("%q is not a godebug setting", setting)
		}
		if err := f.AddGodebug(key, value); err != nil {
			return nil, err
		}
	}
	for _, m := range p.Modules {
		if m.Required.Version != "" {
			f.AddNewRequire(m.Required.Path, m.Required.Version, false)
		}
		if m.Used != m.Required {
			if err := f.AddReplace(m.Required.Path, "", m.Used.Path, m.Used.Version); err != nil {
				return nil, err
			}
		}
	}
	return f.Format()
}

func goSum(p lock.GoPins) []byte {
	var b bytes.Buffer
	for _, m := range p.Modules {
		if m.Sum != "" {
			fmt.Fprintf(&b, "%s %s %s\n%[1]s %[2]s/go.mod %[4]s\n", m.Used.Path, m.Used.Version, m.Sum, m.ModSum)
		}
	}
	return b.Bytes()
}
