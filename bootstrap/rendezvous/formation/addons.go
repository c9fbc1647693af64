package formation

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// planAddons hashes the objects once, since they may be megabytes.
func (p *plan) planAddons() error {
	m, err := p.KeepObjects(nil)
	if err != nil {
		return err
	}
	p.Manifest = m
	p.exports = len(m.Cluster.NFS.Exported()) > 0
	text, err := json.Marshal(protocol.Addons{On: m.Cluster.Addons, Objects: m.Objects, NFS: m.Cluster.NFS})
	p.addons = fmt.Sprintf("%.12x", sha256.Sum256(text))
	return err
}

// inherit fills in what the operator's machine could not read. newPlan refuses what is still missing.
func (s *State) inherit(m manifests.Manifest) manifests.Manifest {
	m, _ = m.KeepSecrets(s.plan.Secrets).KeepObjects(s.plan.Objects)
	return m
}

func (s *State) addons() protocol.Addons {
	a := protocol.Addons{Revision: s.plan.addons, On: s.plan.Cluster.Addons, Objects: s.plan.Objects, NFS: s.plan.Cluster.NFS}
	if s.plan.exports && len(s.nfs) > 0 {
		a.NFSServer = slices.MinFunc(s.nfs, byName).Address
		a.Revision += "-" + a.NFSServer.String()
	}
	return a
}

// Addons are for control planes alone, since they may hold Secrets.
func (s *State) Addons(now time.Time, key string) (protocol.Addons, error) {
	defer s.advance(now)
	if _, err := s.hearControlPlane(now, key); err != nil {
		return protocol.Addons{}, err
	}
	a := s.addons()
	a.Frozen = s.change.Frozen
	return a, nil
}

// orderAddons gives the add-ons to the control plane that has the tasks, and the NFS server its clients.
func (s *State) orderAddons(n *node, o *protocol.DesiredState) {
	if n == s.doer && !s.change.Frozen {
		o.Addons = s.addons().Revision
	}
	if !s.plan.exports || !n.plays(manifests.NFS) {
		return
	}
	for _, client := range s.byName {
		if client.inKubernetes() {
			o.NFSClients = append(o.NFSClients, client.Address)
		}
	}
	slices.SortFunc(o.NFSClients, netip.Addr.Compare)
}

// wakeForNFS follows a machine's coming, going or change of address.
func (s *State) wakeForNFS(n *node) {
	if !s.plan.exports {
		return
	}
	for _, server := range s.nfs {
		s.wake(server)
	}
	if n.plays(manifests.NFS) {
		s.wake(s.doer)
	}
}

func (s *State) addonStatus() protocol.AddonStatus {
	names := slices.Collect(maps.Keys(s.plan.Cluster.Addons))
	if len(s.plan.Cluster.NFS.Volumes) > 0 {
		names = append(names, manifests.NFSVolumes)
	}
	if len(names) == 0 {
		return protocol.AddonStatus{}
	}
	slices.Sort(names)
	return protocol.AddonStatus{Names: names, Applied: s.doer != nil && s.doer.addons == s.addons().Revision}
}
