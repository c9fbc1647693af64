package apply

import (
	"fmt"
	"maps"
	"strconv"

	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
	"github.com/kiln/kiln/manifests"
)

// A backup may be of an etcd that was full. Under the same quota it would take no
// write, so kubeadm init could not end, and nobody could get in to delete anything.

const (
	quotaFlag    = "quota-backend-bytes"
	defaultQuota = 2 << 30
)

// fits reports whether data of that size leaves a quarter of m's quota free. A negative quota is none.
func fits(m manifests.Manifest, size int64) bool {
	quota, _ := strconv.ParseInt(m.Cluster.Etcd.Args[quotaFlag], 0, 64)
	if quota == 0 {
		quota = defaultQuota
	}
	return quota < 0 || size <= quota/4*3
}

func withQuota(m manifests.Manifest, quota string) (manifests.Manifest, []string) {
	args := map[string]string{}
	maps.Copy(args, m.Cluster.Etcd.Args)
	args[quotaFlag], m.Cluster.Etcd.Args = quota, args
	return m, []string{fmt.Sprintf("The restored data would fill etcd, so cluster.etcd.args.%s is %s until you set a quota that leaves a quarter free.", quotaFlag, quota)}
}

// MakeRoom raises the quota for the snapshot that is to be restored, if it must, and says so.
func MakeRoom(p *Planner) (notes []string, err error) {
	m, size := p.roster.Spec().Manifest, p.core.Election.Snapshot().Size
	if fits(m, size) {
		return nil, nil
	}
	m, notes = withQuota(m, fmt.Sprint((2*size>>20+1)<<20))
	spec, err := membership.NewSpec(m)
	if err == nil {
		p.stored.Shared = nil
		p.save()
		p.roster.Serve(spec)
	}
	return notes, err
}

// keepRoom keeps a manifest from before the restore from taking that room away again.
func keepRoom(core *rollout.Core, m manifests.Manifest) (_ manifests.Manifest, notes []string) {
	snapshot, served := core.Election.Snapshot(), core.Roster.Spec().Manifest
	if snapshot == nil {
		return m, nil
	}
	var size int64
	for _, n := range core.Roster.Infra() {
		size = max(size, n.Etcd.InUse)
	}
	if size == 0 {
		size = snapshot.Size
	}
	if quota := served.Cluster.Etcd.Args[quotaFlag]; quota != "" && !fits(m, size) && fits(served, size) {
		return withQuota(m, quota)
	}
	return m, nil
}
