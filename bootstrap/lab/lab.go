package lab

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/manifests"
)

// version is the format of the lab's folder.
const version = 1

const (
	// folder is the lab's, within the state folder. It appears and goes by a rename from and to scratch.
	folder         = "lab"
	scratch        = "lab.tmp"
	recordFile     = "lab.json"
	manifestFile   = "cluster.yaml"
	kubeconfigFile = "kubeconfig"
)

// Kind names a driver.
type Kind string

// The drivers.
const (
	VM        Kind = "vm"
	Container Kind = "container"
)

// Platform is what the machines run on.
type Platform struct {
	Driver Kind   `json:"driver"`
	Arch   string `json:"arch"`
	// KVM is false for VMs that are emulated.
	KVM bool `json:"kvm,omitempty"`
	// CgroupV1 and IPVS describe the kernel that containers share.
	CgroupV1 bool `json:"cgroupV1,omitempty"`
	IPVS     bool `json:"ipvs,omitempty"`
}

// Emulated reports whether everything takes many times as long as on a real machine.
func (p Platform) Emulated() bool { return p.Driver == VM && !p.KVM }

// Lab is a lab's folder, and the record in it.
type Lab struct {
	// Dir is absolute and holds no symbolic link.
	Dir string `json:"-"`

	Version int    `json:"version"`
	ID      string `json:"id"`
	// Origin is the digest of the manifest and the image that the lab was made from.
	Origin   string   `json:"origin"`
	Platform Platform `json:"platform"`
	Network  Network  `json:"network"`
	// API is the loopback address that leads to a healthy API server.
	API netip.AddrPort `json:"api"`
	// Rendezvous is empty if the control planes have hosted it from the start.
	Rendezvous []Member `json:"rendezvous"`
	// Unhosted means that the lab runs it although the manifest has it hosted.
	Unhosted bool `json:"unhosted,omitempty"`
	// Doors means that the image could host it.
	Doors bool `json:"doors,omitempty"`
	// Lease is the rendezvous' lease, or zero for its default.
	Lease time.Duration `json:"lease,omitempty"`
	// Ignition lists the roles that boot from Ignition, not from cloud-init.
	Ignition []string `json:"ignition,omitempty"`
	// CPUs and MemoryMiB size each VM.
	CPUs      int    `json:"cpus"`
	MemoryMiB int    `json:"memoryMiB"`
	Nodes     []Node `json:"nodes"`
}

// Member is one process of the rendezvous.
type Member struct {
	Name string `json:"name"`
	// Port is the gateway's, which nodes dial. It leads to Listen, on the host's loopback.
	Port   uint16         `json:"port"`
	Listen netip.AddrPort `json:"listen"`
	Peer   netip.AddrPort `json:"peer"`
}

// Node is one machine.
type Node struct {
	Name    string           `json:"name"`
	Role    string           `json:"role"`
	Runs    []manifests.Duty `json:"runs"`
	Address netip.Addr       `json:"address"`
	// Door is the loopback address that leads to a rendezvous that the node hosts.
	Door netip.AddrPort `json:"door,omitzero"`
}

// Find opens the lab in a state folder. If there is none the error is fs.ErrNotExist.
func Find(stateDir string) (*Lab, error) {
	dir, err := filepath.Abs(filepath.Join(stateDir, folder))
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, manifests.Inputf("there is no lab in %s (%w); start one with kiln lab up", stateDir, fs.ErrNotExist)
	} else if err != nil {
		return nil, err
	}
	l := &Lab{Dir: dir}
	return l, l.Reload()
}

// Reload reads the record again, which another process may have added nodes to.
func (l *Lab) Reload() error {
	path := l.Path(recordFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return manifests.Inputf("%s is not a lab, since it has no %s; move it away, or name another folder with --state", l.Dir, recordFile)
	} else if err != nil {
		return err
	}
	read := Lab{Dir: l.Dir}
	err = json.Unmarshal(data, &read)
	switch {
	case read.Version > version:
		return manifests.Inputf("%s has format %d and this Kiln reads up to %d; use the Kiln that made the lab", path, read.Version, version)
	case err != nil || read.Version < 1 || read.ID == "" || len(read.URLs()) == 0:
		return manifests.Inputf("%s is damaged; delete %s, upon which a running lab stops by itself", path, l.Dir)
	}
	*l = read
	return nil
}

func (l *Lab) save() error {
	data, err := json.MarshalIndent(l, "", "  ")
	if err != nil {
		return err
	}
	return l.write(recordFile, append(data, '\n'))
}

func (l *Lab) write(name string, data []byte) error {
	return renameio.WriteFile(l.Path(name), data, 0o600, renameio.WithTempDir(l.Dir))
}

// Remove deletes the lab in a state folder, once nothing runs, and what an
// interrupted command left of one. l is nil if there is no lab.
func Remove(stateDir string, l *Lab) error {
	tmp := filepath.Join(stateDir, scratch)
	if err := os.RemoveAll(tmp); err != nil || l == nil {
		return err
	}
	if err := os.Rename(l.Dir, tmp); err != nil {
		return err
	}
	return os.RemoveAll(tmp)
}

// Path returns that of a file in the lab's folder.
func (l *Lab) Path(name ...string) string { return filepath.Join(l.Dir, filepath.Join(name...)) }

// ImagePath is the lab's own name for the image, which later builds leave alone.
func (l *Lab) ImagePath() string { return l.Path("image") }

// LoadedPath is the folder of the container images that were loaded. It exists from the first on.
func (l *Lab) LoadedPath() string { return l.Path("loaded") }

// KubectlPath is the image's kubectl.
func (l *Lab) KubectlPath() string { return l.Path("kubectl") }

// KubeconfigPath is where SaveKubeconfig writes.
func (l *Lab) KubeconfigPath() string { return l.Path(kubeconfigFile) }

// SaveKubeconfig stores an administrator's kubeconfig.
func (l *Lab) SaveKubeconfig(data []byte) error { return l.write(kubeconfigFile, data) }

// ManifestPath is the user's manifest with the lab's overrides.
func (l *Lab) ManifestPath() string { return l.Path(manifestFile) }

// Home is the folder of a node, or of a member of the rendezvous, whose state folder it is.
func (l *Lab) Home(name string) string { return l.Path("machines", name) }

// ConsolePath holds all that a node or a member of the rendezvous has printed.
func (l *Lab) ConsolePath(name string) string { return l.Path("consoles", name+".log") }

// Manifest reads the lab's manifest.
func (l *Lab) Manifest() (manifests.Manifest, error) {
	doc, err := manifests.OpenInUse(l.ManifestPath(), nil, nil)
	return doc.Manifest, err
}

// Keyring opens the lab's own secrets, which are no real cluster's.
func (l *Lab) Keyring() (*keyring.Keyring, error) {
	return keyring.Load(l.StateDir(), manifests.Manifest{})
}

// URLs are the rendezvous' on this machine.
func (l *Lab) URLs() (urls []string) {
	for _, m := range l.Rendezvous {
		urls = append(urls, "https://"+m.Listen.String())
	}
	for _, n := range l.Nodes {
		if n.Door.IsValid() {
			urls = append(urls, "https://"+n.Door.String())
		}
	}
	return urls
}

// Node finds a node by its name.
func (l *Lab) Node(name string) (Node, bool) {
	i := slices.IndexFunc(l.Nodes, func(n Node) bool { return n.Name == name })
	if i < 0 {
		return Node{}, false
	}
	return l.Nodes[i], true
}

// Names lists the members of the rendezvous, then the nodes.
func (l *Lab) Names() []string {
	var names []string
	for _, m := range l.Rendezvous {
		names = append(names, m.Name)
	}
	for _, n := range l.Nodes {
		names = append(names, n.Name)
	}
	return names
}

// Resolve checks the names of nodes and members, and drops repeats. The name
// rendezvous stands for all members.
func (l *Lab) Resolve(names []string) ([]string, error) {
	all := l.Names()
	var found []string
	for _, name := range names {
		switch {
		case name == rendezvousName && len(l.Rendezvous) > 0:
			found = append(found, all[:len(l.Rendezvous)]...)
		case slices.Contains(all, name):
			found = append(found, name)
		case name == rendezvousName:
			return nil, manifests.Inputf("the control planes host this lab's rendezvous; name them, or make a lab that has its own with kiln lab up --rendezvous 1")
		default:
			return nil, manifests.Inputf("the lab has no machine %q; it has %s", name, list(all))
		}
	}
	slices.Sort(found)
	return slices.Compact(found), nil
}
