package support

import (
	"maps"

	"github.com/kiln/kiln/bootstrap/internal/redact"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// hiderFor knows what only this machine does. The rendezvous and the nodes have hidden what they know.
func hiderFor(o Options, status protocol.Status) redact.Hider {
	var secrets redact.Secrets
	secrets.AddManifest(o.Manifest)
	secrets.AddUserData(o.Manifest)
	for _, values := range o.Values {
		secrets.AddDocument([]byte(values))
	}
	secrets.Keep(status.Cluster)
	for _, n := range status.Nodes {
		secrets.Keep(n.Name, n.Role)
	}
	return secrets.Hider()
}

func withoutSecrets(m manifests.Manifest) manifests.Manifest {
	m.Secrets, m.Objects, m.Cluster.Node.UserData = nil, nil, manifests.UserData{}
	m.Roles, m.Nodes = maps.Clone(m.Roles), maps.Clone(m.Nodes)
	for name, role := range m.Roles {
		role.UserData = manifests.UserData{}
		m.Roles[name] = role
	}
	for name, node := range m.Nodes {
		node.UserData = manifests.UserData{}
		m.Nodes[name] = node
	}
	return m
}
