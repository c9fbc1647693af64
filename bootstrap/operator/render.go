package operator

import (
	"fmt"
	"maps"
	"slices"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/payload"
	"github.com/kiln/kiln/manifests"
)

// Renderer makes user-data. It needs no rendezvous. Platform.Check says whether Platform and Format suit the image.
type Renderer struct {
	Manifest manifests.Manifest
	Keyring  *keyring.Keyring
	Platform payload.Platform
	Format   payload.Format
	Report   Reporter
}

// File has a name relative to the folder of all user-data.
type File struct {
	Name string
	Data []byte
}

// Text returns a machine's user-data as the platform takes it.
func (r Renderer) Text(machine manifests.Machine) ([]byte, error) {
	userData, meta, err := r.userData(machine)
	if err != nil {
		return nil, err
	}
	return r.Platform.Text(userData, meta)
}

// SeedDisk returns a disk that holds a machine's user-data.
func (r Renderer) SeedDisk(machine manifests.Machine) ([]byte, error) {
	userData, meta, err := r.userData(machine)
	if err != nil {
		return nil, err
	}
	return r.Platform.Seed(userData, meta)
}

// All returns the files of every role and then of every named node, or none unless all fit the platform.
func (r Renderer) All() (all []File, _ error) {
	var machines []manifests.Machine
	for _, role := range slices.Sorted(maps.Keys(r.Manifest.Roles)) {
		machine, err := r.Manifest.ForRole(role)
		if err != nil {
			return nil, err
		}
		machines = append(machines, machine)
	}
	named := slices.DeleteFunc(r.Manifest.Machines(), func(machine manifests.Machine) bool { return machine.Name == "" })
	for _, machine := range append(machines, named...) {
		userData, meta, err := r.userData(machine)
		if err != nil {
			return nil, err
		}
		files, err := r.Platform.Files(fileName(machine), r.Format, userData, meta)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", fileName(machine), err)
		}
		for _, name := range slices.Sorted(maps.Keys(files)) {
			all = append(all, File{name, files[name]})
		}
	}
	return all, nil
}

func (r Renderer) userData(machine manifests.Machine) ([]byte, payload.Meta, error) {
	if err := r.Platform.CheckMachine(r.Manifest.Cluster.Endpoint, machine); err != nil {
		return nil, payload.Meta{}, err
	}
	used, other, key := machine.UserData.CloudInit, machine.UserData.Ignition, "ignition"
	if r.Format == payload.Ignition {
		used, other, key = other, used, "cloudInit"
	}
	if len(used) == 0 && len(other) > 0 {
		r.Report.send(FragmentLeftOut{fileName(machine), key, r.Format})
	}
	ticket, err := r.Keyring.Ticket(r.Manifest, machine)
	if err != nil {
		return nil, payload.Meta{}, err
	}
	userData, err := payload.UserData(r.Format, ticket, machine)
	return userData, payload.Meta{Hostname: machine.Name, Early: len(machine.Network.Interfaces) > 0}, err
}

// fileName has a prefix because a role and a node may share a name.
func fileName(machine manifests.Machine) string {
	if machine.Name != "" {
		return "node-" + machine.Name
	}
	return "role-" + machine.Role
}
