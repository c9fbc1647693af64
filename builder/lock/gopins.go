package lock

import (
	"fmt"
	"strings"
	"time"

	"golang.org/x/mod/module"
)

// GoPins fix all that a component's recipe leaves open.
type GoPins struct {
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
