package lab

import (
	"context"
	"slices"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// Add makes one more machine of a role, still off, and has the rendezvous
// expect it. users is the user's manifest as it is now: a role that it has
// added or enlarged since the lab was made is taken over.
func (l *Lab) Add(ctx context.Context, rendezvous *client.Client, users manifests.Manifest, role string) (Node, error) {
	if _, err := users.ForRole(role); err != nil {
		return Node{}, err
	}
	m, err := l.Manifest()
	if err != nil {
		return Node{}, err
	}
	have, known := m.Roles[role]
	if want, declared := users.Roles[role]; declared && (!known || want.Count > have.Count) {
		if !known {
			have = want
		}
		have.Count = want.Count
		m.Roles[role] = have
		if _, err := rendezvous.Apply(ctx, m); err != nil {
			return Node{}, err
		}
		if m, err = l.SaveManifest(m); err != nil {
			return Node{}, err
		}
	}
	machine, err := m.ForRole(role)
	if err != nil {
		return Node{}, err
	}
	node, err := l.place(machine)
	if err != nil {
		return Node{}, err
	}
	if machine.Plays(manifests.ControlPlane) || machine.Plays(manifests.Etcd) {
		if err := reserve(ctx, rendezvous, node, have.Count); err != nil {
			return Node{}, err
		}
	}
	ring, err := l.Keyring()
	if err == nil {
		err = l.render(node, ring, m, machine)
	}
	if err != nil {
		return Node{}, err
	}
	return node, l.save()
}

// reserve approves the node for a vacant place of a role whose count is a cap.
func reserve(ctx context.Context, rendezvous *client.Client, node Node, count int) error {
	status, err := rendezvous.Status(ctx, "")
	if err != nil {
		return err
	}
	// One that went silent before it became a member gives way.
	holders := slices.DeleteFunc(status.Nodes, func(n protocol.NodeStatus) bool {
		return n.Role != node.Role || n.Silent && n.Step != protocol.StepRun
	})
	if len(holders) >= count {
		return manifests.Inputf("the role %s has no vacant place among its %d; raise roles.%[1]s.count in the manifest, or free a place with kiln node remove", node.Role, count)
	}
	_, err = rendezvous.Approve(ctx, protocol.NodeRequest{Name: node.Name})
	return err
}
