package importer

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

// Report is the result of an import. It holds no secret of the input's.
type Report struct {
	// Changes are what Kiln had to change.
	Changes  []string           `json:"changes"`
	Warnings manifests.Problems `json:"warnings"`
	// Vaulted lists the encrypted files, whose variables are not known.
	Vaulted []string `json:"vaulted"`
	// Variables has each that the input sets, once, by name.
	Variables []Variable `json:"variables"`
	// Manifest is YAML that passes validation.
	Manifest string `json:"manifest"`
}

// Status is what became of a variable.
type Status string

// A variable that is partly mapped is Unsupported, and has Keys too.
const (
	NotNeeded   Status = "not-needed"
	Default     Status = "default"
	Mapped      Status = "mapped"
	Unsupported Status = "unsupported"
)

// statuses go from the one that says least to the one that says most.
var statuses = []Status{NotNeeded, Default, Mapped, Unsupported}

// Variable is one of the input's, with a place that sets it.
type Variable struct {
	Name string `json:"name"`
	manifests.Position
	Status Status `json:"status"`
	// Keys are where the manifest has it.
	Keys []string `json:"keys,omitempty"`
	// Note says why it is not needed, or what to do about it.
	Note string `json:"note,omitempty"`
	// Unresolved says why its value could not be worked out.
	Unresolved string `json:"unresolved,omitempty"`

	// implicit is set for a default of the installer's, and reached once a machine has the variable.
	implicit, reached    bool
	stockKey, replacedBy string
	// changed is set if Kiln puts something else in its place, which is written even if it is the default.
	changed bool
	// refusal says why validation left out what the variable set.
	refusal string
	// targets are the keys that it was to set, and serves those into which it goes by way of others.
	targets, serves []string
}

// serve notes that the variable is mapped if one of some keys, with spaces between them, is in the manifest.
func (v *Variable) serve(keys string) {
	if !slices.Contains(v.serves, keys) {
		v.serves = append(v.serves, keys)
	}
}

// settle keeps, of all that happens to a variable on all machines, what says most.
func (v *Variable) settle(s Status, note string) {
	switch {
	case slices.Index(statuses, s) > slices.Index(statuses, v.Status):
		v.Status, v.Note = s, note
	case s == Unsupported && len(v.Note) < 500 && !strings.Contains(v.Note, note):
		v.Note += ". Also: " + note
	}
}

func (v *Variable) addKey(key string) {
	if i, found := slices.BinarySearch(v.Keys, key); !found {
		v.Keys = slices.Insert(v.Keys, i, key)
	}
}

func (c *conversion) report(manifest string) Report {
	r := Report{
		Changes: slices.DeleteFunc(c.changes, func(text string) bool { return text == "" }), Manifest: manifest,
		Warnings: append(manifests.Problems{}, c.warnings...), Vaulted: append([]string{}, c.vaulted...), Variables: []Variable{},
	}
	var kept []string
	for _, v := range c.implicit {
		if kept = append(kept, v.Keys...); v.refusal != "" {
			r.Warnings = append(r.Warnings, vars.Notef(manifests.Position{}, "the default of %s %s", v.Name, v.refusal))
		}
	}
	if slices.Sort(kept); len(kept) > 0 {
		r.Changes = append(r.Changes, fmt.Sprintf("The defaults of %s, not Kiln's, decide %s.", c.table.Title, strings.Join(slices.Compact(kept), ", ")))
	}
	for _, name := range vars.Keys(c.variables) {
		v := c.variables[name]
		switch {
		case v.implicit:
			continue
		case v.Status == Default && v.stockKey != "":
			v.addKey(v.stockKey)
		case v.Status == Default && v.replacedBy != "":
			v.Status, v.Note = NotNeeded, v.replacedBy+" decides the same key"
		case v.Status != "":
		case !v.reached:
			v.Status, v.Note = NotNeeded, "reaches no machine of the cluster"
		case c.referenced[name]:
			v.Status, v.Note = NotNeeded, "only serves other variables, in which it is filled in"
		case v.Unresolved != "":
			v.Status, v.Note = Unsupported, v.Unresolved+"; if it matters, look for its key in docs/reference/manifest.md"
		default:
			v.Status, v.Note = Unsupported, c.table.advise("<unknown>")
		}
		r.Variables = append(r.Variables, *v)
	}
	return r
}

// Complete reports whether nothing is unsupported or hidden in a vault.
func (r Report) Complete() bool {
	return len(r.Vaulted) == 0 && !slices.ContainsFunc(r.Variables, func(v Variable) bool { return v.Status == Unsupported })
}

// Summary is the report for a terminal: what needs a look, and counts of the rest.
func (r Report) Summary() string {
	var out strings.Builder
	section := func(title string, lines []string, most int) {
		if len(lines) > most {
			lines = append(lines[:most:most], fmt.Sprintf("and %d more", len(lines)-most))
		}
		if len(lines) > 0 {
			fmt.Fprintf(&out, "%s:\n", title)
			for _, line := range lines {
				fmt.Fprintf(&out, "  %s\n", printable(line))
			}
		}
	}
	var warnings, mapped []string
	for _, file := range r.Vaulted {
		warnings = append(warnings, file+": is encrypted with Ansible Vault, so its variables are not known; import a decrypted copy if it holds more than secrets")
	}
	for _, w := range r.Warnings {
		warnings = append(warnings, strings.TrimPrefix(w.String(), ": "))
	}
	counts, unsupported, unresolved := map[Status]int{}, map[string][]string{}, []string{}
	for _, v := range r.Variables {
		switch counts[v.Status]++; {
		case v.Status == Unsupported:
			unsupported[v.Note] = append(unsupported[v.Note], v.Name)
		case v.Status == Mapped:
			mapped = append(mapped, v.Name+" -> "+some(v.Keys, 3))
		case v.Unresolved != "":
			unresolved = append(unresolved, v.Name)
		}
	}
	var lines []string
	for note, names := range unsupported {
		lines = append(lines, some(names, 6)+": "+note)
	}
	slices.Sort(lines)
	section("Changed", r.Changes, len(r.Changes))
	section("Warnings", warnings, 10)
	section("Mapped", mapped, 15)
	section("Not supported", lines, 25)
	if len(unresolved) > 0 {
		section("Not resolved, and without effect on the manifest", []string{some(unresolved, 10)}, 1)
	}
	fmt.Fprintf(&out, "Variables: %d mapped, %d same as the default, %d not needed, %d not supported. --json lists each.\n",
		counts[Mapped], counts[Default], counts[NotNeeded], counts[Unsupported])
	return out.String()
}

// printable keeps a name in the input from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}

func some(names []string, most int) string {
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
