package apply

import (
	"maps"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// addonsTake allows for a chart's hooks.
const addonsTake = 15 * time.Minute

// Addons are what the executor is to apply.
func (p *Planner) Addons() protocol.Addons {
	a := p.roster.Spec().Addons
	if a.NFSServer, a.Frozen = p.roster.NFSServer(), p.stored.Frozen; a.NFSServer.IsValid() {
		a.Revision += "-" + a.NFSServer.String()
	}
	return a
}

func (p *Planner) addonsApplied() bool {
	n := p.core.Executor.Node()
	return n != nil && n.Addons == p.Addons().Revision
}

// AddonStatus is zero for a cluster without add-ons.
func (p *Planner) AddonStatus() protocol.AddonStatus {
	a := p.Addons()
	names := slices.Collect(maps.Keys(a.On))
	if len(a.NFS.Volumes) > 0 {
		names = append(names, manifests.NFSVolumes)
	}
	if len(names) == 0 {
		return protocol.AddonStatus{}
	}
	slices.Sort(names)
	return protocol.AddonStatus{Names: names, Applied: p.addonsApplied()}
}
