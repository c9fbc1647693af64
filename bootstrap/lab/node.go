package lab

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/payload"
	"github.com/kiln/kiln/manifests"
)

const userDataFile = "user-data"

// place gives a machine its name and address.
func (l *Lab) place(machine manifests.Machine) (Node, error) {
	if len(l.Nodes) == maxNodes {
		return Node{}, manifests.Inputf("a lab holds at most %d machines; lower a role's count, as with --set roles.%s.count=2", maxNodes, machine.Role)
	}
	taken := append(l.Names(), rendezvousName)
	name := machine.Name
	if slices.Contains(taken, name) {
		return Node{}, manifests.Inputf("the lab calls its own rendezvous %s; give the node another name", name)
	}
	for i := 1; name == "" || slices.Contains(taken, name); i++ {
		// A host name holds 63 characters.
		name = fmt.Sprintf("%.59s-%d", machine.Role, i)
	}
	node := Node{Name: name, Role: machine.Role, Runs: machine.Runs, Address: l.Network.host(firstHost + len(l.Nodes))}
	if err := l.openDoor(&node); err != nil {
		return Node{}, err
	}
	l.Nodes = append(l.Nodes, node)
	return node, nil
}

func (l *Lab) format(node Node) payload.Format {
	if slices.Contains(l.Ignition, node.Role) {
		return payload.Ignition
	}
	return payload.CloudInit
}

// render writes what kiln render would.
func (l *Lab) render(node Node, ring *keyring.Keyring, m manifests.Manifest, machine manifests.Machine) error {
	m.Rendezvous.URLs = l.nodeURLs(m) // With the control planes that have been added.
	ticket, err := ring.Ticket(m, machine)
	if err != nil {
		return err
	}
	userData, err := payload.UserData(l.format(node), ticket, machine)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(l.Home(node.Name), 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(l.Home(node.Name), userDataFile), userData, 0o600)
}

// Spec describes a node to a driver, but for its Console.
func (l *Lab) Spec(node Node) (Spec, error) {
	userData, err := os.ReadFile(filepath.Join(l.Home(node.Name), userDataFile))
	cpus := l.CPUs
	if l.Platform.Emulated() && cpus == 2 && !slices.Contains(node.Runs, manifests.ControlPlane) {
		// One processor is far cheaper to emulate than two, and only kubeadm's control plane needs more.
		cpus = 1
	}
	return Spec{
		Name:      node.Name,
		Dir:       l.Home(node.Name),
		Address:   node.Address,
		MAC:       append(net.HardwareAddr{0x52, 0x54}, node.Address.AsSlice()...),
		UUID:      uuid.NewSHA1(uuid.NameSpaceDNS, []byte(node.Name+"."+l.ID)).String(),
		UserData:  userData,
		Format:    l.format(node),
		CPUs:      cpus,
		MemoryMiB: l.MemoryMiB,
	}, err
}

func list(names []string) string { return strings.Join(names, ", ") }
