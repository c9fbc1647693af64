// Package importer turns another installer's definition of a cluster into a
// manifest, and says what became of each variable. The mappings are in tables/.
package importer

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

// Input says what to import.
type Input struct {
	// Installer is kubespray, openshift or puppet.
	Installer string
	// Paths are inventories, or Hiera's configuration or data.
	Paths []string
	// Extra holds values of Ansible's -e.
	Extra []string
	// Facts choose among the files of Hiera's hierarchy.
	Facts map[string]string
	// Name is the cluster's. It defaults to the one in the input, or else the installer's.
	Name string
}

// Import only reads files. If the input is at fault the error is manifests.ErrInput.
func Import(in Input) (Report, error) {
	read, known := map[string]func(Input, *table) (*site, error){"kubespray": readKubespray, "openshift": readOpenShift, "puppet": readPuppet}[in.Installer]
	switch {
	case !known:
		return Report{}, manifests.Inputf("there is no importer for %q; use kubespray, openshift or puppet", in.Installer)
	case len(in.Paths) == 0:
		return Report{}, manifests.Inputf("there is nothing to import; name a file or a folder")
	case in.Installer == "puppet" && len(in.Extra) > 0:
		return Report{}, manifests.Inputf("-e is for Ansible's variables; for Puppet, put the keys in a file and name it first")
	case in.Installer != "puppet" && len(in.Facts) > 0:
		return Report{}, manifests.Inputf("--fact is for Hiera; for Ansible, give the value with -e")
	}
	t, err := loadTable(in.Installer)
	if err != nil {
		return Report{}, err
	}
	s, err := read(in, t)
	if err != nil {
		return Report{}, err
	}
	c, err := newConversion(s, t)
	if err != nil {
		return Report{}, err
	}
	if err := c.nameHosts(); err != nil {
		return Report{}, err
	}
	if c.applyRules(); len(c.fatal) > 0 {
		return Report{}, refusal(c.fatal)
	}
	c.addressNamedHosts()
	if in.Name != "" {
		c.cluster.set(&setting{path: []string{"name"}, value: in.Name, at: manifests.Position{File: "--name"}, vital: true})
	}
	text, err := c.validManifest()
	if err != nil {
		return Report{}, err
	}
	return c.report(text), nil
}

// site is what every installer's input comes down to.
type site struct {
	// hosts are the machines of the cluster.
	hosts []*host
	// at is blamed for what is wrong with the cluster as a whole.
	at manifests.Position
	// defined is every place that sets a variable.
	defined    []*vars.Var
	referenced map[string]bool
	warnings   manifests.Problems
	vaulted    []string
}

type host struct {
	// name is empty for count machines that are known only by their role.
	name  string
	count int
	// dialled is set if the machine's name in the input is the address that Ansible dials.
	dialled string
	at      manifests.Position
	role    string
	runs    []manifests.Duty
	// lookup returns nil for a variable that the input does not set for the host.
	lookup   func(name string) *vars.Var
	value    func(name string) any
	settings settings
}

func (s *site) warn(at manifests.Position, format string, args ...any) {
	s.warnings = append(s.warnings, vars.Notef(at, format, args...))
}

// add keeps a host that runs anything, and reports whether it did.
func (s *site) add(h *host, runs map[manifests.Duty]bool) bool {
	for _, d := range []manifests.Duty{manifests.ControlPlane, manifests.Etcd, manifests.LB, manifests.Worker, manifests.NFS} {
		if runs[d] {
			h.runs = append(h.runs, d)
		}
	}
	if len(h.runs) > 0 {
		h.role, h.settings = cmp.Or(h.role, string(h.runs[0])), settings{}
		s.hosts = append(s.hosts, h)
	}
	return len(h.runs) > 0
}

func (h *host) plays(duties ...manifests.Duty) bool {
	return slices.ContainsFunc(duties, func(d manifests.Duty) bool { return slices.Contains(h.runs, d) })
}

func (s *site) playing(d manifests.Duty) []*host {
	return slices.DeleteFunc(slices.Clone(s.hosts), func(h *host) bool { return !h.plays(d) })
}

// isOn is true of a word for true, as a boolean or as text.
func isOn(v any) bool {
	on, _ := vars.Bool(v)
	return on
}

func isOff(v any) bool {
	on, known := vars.Bool(v)
	return known && !on
}
