package keyring

import (
	"crypto/tls"
	"time"

	"github.com/kiln/kiln/bootstrap/pki"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// ErrNowhere means that the manifest does not say where its control planes are.
var ErrNowhere = manifests.Inputf("nothing says where the control planes, which host the rendezvous, will be; add nodes: {cp1: {role: control-plane, ip: 192.0.2.11}} " +
	"with their addresses, or give cluster.endpoint an address. To use kiln serve instead, put its URL in rendezvous.urls")

// Member returns a certificate that shows a control plane that the caller has the server's keys.
func (r *Keyring) Member(now time.Time) (*tls.Certificate, error) {
	server, err := r.Server()
	if err != nil {
		return nil, err
	}
	ca, err := pki.ParseAuthority(server.CA)
	if err != nil {
		return nil, err
	}
	pair, err := ca.Issue(pki.Leaf{Name: OwnerName, Group: pki.GroupMembers, Client: true}, now)
	if err != nil {
		return nil, err
	}
	cert, err := pair.TLS()
	if err == nil {
		cert.Certificate = append(cert.Certificate, r.ca.Raw)
	}
	return cert, err
}

// Founding is ServerKeys.Founding, or zero without the server's keys.
func (r *Keyring) Founding() protocol.Founding {
	if r.keys.Server == nil {
		return protocol.Founding{}
	}
	return r.keys.Server.Founding
}

// NoteFounding marks the keys as used by f, unless another process has noted a founding since this one last looked.
func (r *Keyring) NoteFounding(f protocol.Founding) error {
	known := r.Founding().ID()
	return r.update(func(k *keys) error {
		if k.Server == nil {
			return r.lacks(Server)
		}
		if k.Server.Founding.ID() == known {
			k.Server.Formed, k.Server.Founding = true, f
		}
		return nil
	})
}

// ExportUnused is ExportServer for the members of a new store, which must not take it for one that is lost.
func (r *Keyring) ExportUnused() ([]byte, error) {
	server, err := r.Server()
	if err != nil {
		return nil, err
	}
	unused := *server
	unused.Formed = false
	return keys{Version: version, CA: r.keys.CA, Server: &unused, Renderer: r.keys.Renderer}.encode()
}
