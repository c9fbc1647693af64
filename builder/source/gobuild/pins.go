package gobuild

import (
	"bytes"
	"fmt"
	goversion "go/version"
	"strings"
	"time"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
)

// Pins fix all that a Recipe leaves open. They are stored in the lock.
type Pins struct {
	// Toolchain is the release of Go that compiles, such as go1.26.8.
	Toolchain string `json:"toolchain"`
	// Language is go.mod's go line, which also chooses the run-time defaults.
	Language string `json:"language"`
	// Debug holds go.mod's godebug lines.
	Debug []string `json:"godebug,omitempty"`
	// Released is the time of the component's version.
	Released time.Time `json:"released"`
	// Modules are those that a program imports from, on any architecture.
	Modules []Module `json:"modules"`
}

// Module is one line: "PATH VERSION SUM MODSUM", or with a replacement
// "PATH VERSION => PATH VERSION SUM MODSUM".
type Module struct {
	Required module.Version
	// Used differs from Required when the module is replaced.
	Used module.Version
	// Sum and ModSum are go.sum's hashes of Used and of its go.mod.
	Sum, ModSum string
}

// MarshalText implements encoding.TextMarshaler.
func (m Module) MarshalText() ([]byte, error) {
	words := []string{m.Required.Path, m.Required.Version}
	if m.Used != m.Required {
		words = append(words, "=>", m.Used.Path, m.Used.Version)
	}
	return []byte(strings.Join(append(words, m.Sum, m.ModSum), " ")), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *Module) UnmarshalText(text []byte) error {
	w := strings.Fields(string(text))
	if len(w) == 4 {
		w = append([]string{w[0], w[1], "=>"}, w...)
	}
	if len(w) != 7 || w[2] != "=>" || !strings.HasPrefix(w[5], "h1:") || !strings.HasPrefix(w[6], "h1:") {
		return fmt.Errorf("%.200q is not a module's path, version and two h1: sums", text)
	}
	*m = Module{module.Version{Path: w[0], Version: w[1]}, module.Version{Path: w[3], Version: w[4]}, w[5], w[6]}
	if err := module.Check(m.Required.Path, m.Required.Version); err != nil {
		return err
	}
	return module.Check(m.Used.Path, m.Used.Version)
}

// goMod is the generated module. It lists every module that is imported from,
// so the go command has no cause to read, or to trust, any other.
func (p Pins) goMod(name string) ([]byte, error) {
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

func (p Pins) goSum() []byte {
	var b bytes.Buffer
	for _, m := range p.Modules {
		if m.Sum != "" {
			fmt.Fprintf(&b, "%s %s %s\n%[1]s %[2]s/go.mod %[4]s\n", m.Used.Path, m.Used.Version, m.Sum, m.ModSum)
		}
	}
	return b.Bytes()
}
