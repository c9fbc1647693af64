// Package operator holds what an operator's commands do, for any program to call.
//
// A workflow that changes something has two halves: one that plans and changes
// nothing, and one that takes the plan, which is the caller's consent to it.
// None prints or asks; progress goes to a Reporter.
package operator

import (
	"context"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// Cluster is an operator's connection to a cluster's rendezvous.
type Cluster struct {
	Rendezvous *client.Client
	Manifest   manifests.Manifest
	Keyring    *keyring.Keyring
	URLs       []string
}

// Open connects with the credentials in a state folder. A rendezvous that has run from that folder is tried first,
// unless there are URLs to come before the manifest's.
func Open(stateDir string, m manifests.Manifest, first ...string) (*Cluster, error) {
	ring, err := keyring.Load(stateDir, m)
	if err != nil {
		return nil, err
	}
	all := slices.Concat(first, []string{ring.LocalURL()}, manifests.OperatorURLs(m))
	for _, seat := range ring.Founding().Seats {
		// A virtual IP is nobody's until the cluster has formed.
		if m.Rendezvous.Hosted && m.Cluster.Endpoint.Mode == manifests.EndpointVIP {
			all = append(all, protocol.HostURL(seat.Address))
		}
	}
	var urls []string
	for _, url := range all {
		if url != "" && !slices.Contains(urls, url) {
			urls = append(urls, url)
		}
	}
	if len(urls) == 0 && m.Rendezvous.Hosted {
		return nil, keyring.ErrNowhere
	}
	return Connect(m, ring, urls)
}

// Connect sends nothing yet.
func Connect(m manifests.Manifest, ring *keyring.Keyring, urls []string) (*Cluster, error) {
	c, err := ring.OperatorClient(urls, time.Now())
	if err != nil {
		return nil, err
	}
	return &Cluster{Rendezvous: c, Manifest: m, Keyring: ring, URLs: urls}, nil
}

// Close drops the idle connections.
func (c *Cluster) Close() { c.Rendezvous.Close() }

// RenewCertificate renews the operator's own, if it is due. After a failure the old one still works.
func (c *Cluster) RenewCertificate(ctx context.Context) error {
	if !c.Keyring.OperatorDue(time.Now()) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	renewal, err := c.Rendezvous.Renew(ctx)
	if err != nil {
		return err
	}
	return c.Keyring.RenewOperator(renewal.Certificate)
}
