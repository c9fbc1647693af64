package importer

import (
	"bytes"
	"embed"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

//go:embed tables/*.yaml
var tables embed.FS

// table maps one installer's variables. Its expressions are Jinja, in which value
// is the variable's, control_planes their names and has_lb whether a machine runs lb.
type table struct {
	Title string
	// Name is the cluster's, unless the input has one.
	Name string
	// Version opens the report unless a variable gives one. Its %s is the one that Kiln builds.
	Version string
	// Prefix is put before each name of a variable, but for one that begins with "::".
	Prefix string
	// Include names tables whose rules and advice come before this one's.
	Include []string
	// Groups are those that the playbooks know, with spaces between them.
	Groups string
	// Hostname lists the variables that rename a machine; the last that is set counts.
	Hostname []string
	// Defaults are the installer's. They go through the rules like what the input sets.
	Defaults map[string]any
	// RemovedFlags would keep a program of today from starting.
	RemovedFlags string `yaml:"removedFlags"`
	// Advice is text that rules quote as <name>.
	Advice map[string]string
	// Rules are tried in order, and the first that fits decides. Where two
	// variables set one key, that of the later rule wins; lists add up.
	Rules []*rule

	defaults vars.Set
}

// rule has exactly one of Key, Read, Same, Unneeded and Unsupported.
type rule struct {
	// Vars are names with spaces between them, in which * stands for anything.
	Vars string
	// If must hold for the rule to fit.
	If string
	// Needs must hold for the variable to have had any effect.
	Needs string
	// On keeps the rule to the machines with this duty.
	On manifests.Duty

	target `yaml:",inline"`
	// Also sets further keys.
	Also []target
	// Read is the key into which a variable goes by way of another, or of the list of machines. Of several, the first that is there counts.
	Read string
	// Change is said at the top of the report.
	Change string

	Same, Unneeded string
	// Unsupported says what to do. Without If, it does not hold for a value that is off or empty.
	Unsupported string
}

type target struct {
	// Key is a path in the manifest. One that begins with node is set for each machine.
	Key string
	// Value is an expression to use in place of the variable's value.
	Value string
	// As names a converter.
	As string
	// Default is Kiln's, where a manifest that leaves the key out does not show it.
	Default any
}

func (t target) perNode() bool { return t.Key == "node" || strings.HasPrefix(t.Key, "node.") }

func loadTable(name string) (*table, error) {
	data, err := tables.ReadFile("tables/" + name + ".yaml")
	if err != nil {
		return nil, err
	}
	t := &table{Advice: map[string]string{}, defaults: vars.Set{}}
	dec := yaml.NewDecoder(bytes.NewReader(data))
	dec.KnownFields(true)
	if err := dec.Decode(t); err != nil {
		return nil, fmt.Errorf("reading the table %s: %w", name, err)
	}
	for _, other := range slices.Backward(t.Include) {
		included, err := loadTable(other)
		if err != nil {
			return nil, err
		}
		t.Rules, t.RemovedFlags = append(included.Rules, t.Rules...), t.RemovedFlags+" "+included.RemovedFlags
		maps.Copy(t.Advice, included.Advice)
	}
	for name, v := range t.Defaults {
		t.defaults[t.Prefix+name] = &vars.Var{Name: t.Prefix + name, Value: v}
	}
	return t, nil
}

// rulesFor also returns the place of the first, or the table's length.
func (t *table) rulesFor(name string) (rules []*rule, first int) {
	first = len(t.Rules)
	bare, prefixed := strings.CutPrefix(name, t.Prefix)
	for i, r := range t.Rules {
		for pattern := range strings.FieldsSeq(r.Vars) {
			subject := name
			if rest, absolute := strings.CutPrefix(pattern, "::"); absolute {
				pattern = rest
			} else if subject = bare; !prefixed {
				continue
			}
			if fits, _ := path.Match(pattern, subject); fits {
				rules, first = append(rules, r), min(first, i)
				break
			}
		}
	}
	return rules, first
}

func (t *table) advise(text string) string {
	for name, advice := range t.Advice {
		text = strings.ReplaceAll(text, "<"+name+">", advice)
	}
	return text
}
