// Package revocation decides which certificates of the cluster's CA the API servers
// are to refuse, and records the kubeconfigs that were issued.
package revocation

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
	"github.com/kiln/kiln/manifests"
)

const (
	listRecord = "revocations-1"
	// slack covers clocks, and a control plane that hears late and has renewed a certificate meanwhile.
	slack = 30 * 24 * time.Hour
)

// Registry holds the revocations and the kubeconfigs.
type Registry struct {
	core      *rollout.Core
	admission *admission.Admission

	// list is replaced and never altered, since desired states share it. It is nil until it has been stored once.
	list *protocol.Revocations
	// fresh wait for Advance to date them.
	fresh       []protocol.Revocation
	kubeconfigs map[string]protocol.Kubeconfig
	// evicted counts, for each Node that its revoked kubelet may still write, the API servers that refused it when it was last marked.
	evicted map[string]int
}

// Load goes on from the records, which may be nil.
func Load(core *rollout.Core, a *admission.Admission, records map[string][]byte) (*Registry, error) {
	r := &Registry{core: core, admission: a, kubeconfigs: map[string]protocol.Kubeconfig{}, evicted: map[string]int{}}
	return r, cmp.Or(journal.Read(records, listRecord, &r.list), journal.ReadAll(records, kubeconfigRecord, r.kubeconfigs))
}

func (r *Registry) current() protocol.Revocations { return *cmp.Or(r.list, &protocol.Revocations{}) }

func (r *Registry) store(list protocol.Revocations) {
	list.Revision = r.core.NextNumber()
	r.list = &list
	r.core.Journal.Put(listRecord, r.list)
	r.core.Roster.WakeInfra()
}

// life is the longest that a node's certificate can last, whatever the manifest has said before.
func (r *Registry) life() time.Duration {
	return max(r.core.Roster.Spec().Manifest.Cluster.KubeletLife(), protocol.MaxAccess)
}

// Node revokes the certificates of a machine that has left the roster. A wiped one has no connection to close.
func (r *Registry) Node(n *membership.Node, wiped bool) {
	if !n.InKubernetes() || !r.core.Election.Formed() || r.core.Roster.Wiped() {
		return
	}
	r.Name(n.Name, wiped)
	for _, c := range n.Kubeconfigs {
		r.fresh = append(r.fresh, protocol.Revocation{Kind: protocol.RevokedCertificate, Name: c.ID, Quiet: wiped, Until: c.Expires})
	}
}

// Name revokes the certificates of every machine that has had the name.
func (r *Registry) Name(name string, wiped bool) {
	r.fresh = append(r.fresh, protocol.Revocation{Kind: protocol.RevokedNode, Name: name, Serial: r.core.NextNumber(), Quiet: wiped})
}

// Advance follows every event.
func (r *Registry) Advance(now time.Time) {
	partial := slices.ContainsFunc(r.core.Roster.Infra(), old)
	if r.list == nil {
		r.begin(now)
	} else if r.fresh == nil && partial == r.list.Partial {
		return
	}
	for i, x := range r.fresh {
		r.fresh[i].At, r.fresh[i].Until = cmp.Or(x.At, now), cmp.Or(x.Until, now.Add(r.life()+slack))
	}
	list := r.current().With(now, r.fresh...)
	list.Partial, r.fresh = partial, nil
	list.Spared = r.spared(list)
	r.store(list)
}

// begin takes in what a rendezvous revoked before it could tell the API servers.
func (r *Registry) begin(now time.Time) {
	r.Operators(now)
	wiped := map[string]bool{}
	for key, name := range r.admission.Revocations.Names() {
		all, seen := wiped[name]
		wiped[name] = (all || !seen) && r.admission.Revocations.Departure(key).Wiped
	}
	r.list = &protocol.Revocations{Spared: slices.Sorted(maps.Keys(wiped))}
	for _, name := range r.list.Spared {
		r.Name(name, wiped[name])
		// The node that has the name now must ask for certificates with the serial.
		if n := r.core.Roster.Named(name); n != nil {
			r.core.Journal.Wake(n.Key)
		}
	}
}

// old reports whether n is a control plane that has reported, from an image that refuses nothing.
func old(n *membership.Node) bool {
	return n.Plays(manifests.ControlPlane) && n.BootID != "" && n.Level == 0
}

// spared lists the revoked names whose new node may have certificates without a serial, as an old control plane gives out.
func (r *Registry) spared(list protocol.Revocations) (names []string) {
	for _, x := range list.List {
		n := r.core.Roster.Named(x.Name)
		if x.Kind == protocol.RevokedNode && n != nil && n.InKubernetes() &&
			(!n.Committed && list.Partial || list.Spares(x) && (!n.Committed || n.Revocations.Serial < x.Serial)) {
			names = append(names, x.Name)
		}
	}
	return names
}

// Tick drops what has expired, and keeps a revocation for as long as its certificates can still be renewed.
func (r *Registry) Tick(now time.Time) {
	r.expireKubeconfigs(now)
	r.evictAgain()
	if r.list == nil {
		return
	}
	list, life := *r.list, r.life()
	list.Spared = r.spared(list)
	changed := !slices.Equal(list.Spared, r.list.Spared)
	var more []protocol.Revocation
	for _, x := range list.List {
		was := x
		if x.Kind == protocol.RevokedNode && (list.Partial || list.Spares(x)) && x.Until.Sub(now) < life {
			x.Until = now.Add(life + slack)
		}
		if r.list.Spares(x) && !list.Spares(x) {
			x.At = now
		}
		if x.Later = !x.InForce(now); x != was || !now.Before(x.Until) {
			more = append(more, x)
		}
	}
	if changed || more != nil {
		r.store(list.With(now, more...))
	}
}

// Report keeps the IDs of a control plane's kubeconfigs until they expire, since a renewal does not end the old ones.
func (r *Registry) Report(now time.Time, n *membership.Node, reported []protocol.Certificate) {
	for _, c := range reported {
		known := func(other protocol.Certificate) bool { return other.ID == c.ID }
		if c.ID == "" || !n.ControlPlane() || !now.Before(c.Expires) || slices.ContainsFunc(n.Kubeconfigs, known) {
			continue
		}
		kept := slices.DeleteFunc(slices.Clone(n.Kubeconfigs), func(c protocol.Certificate) bool { return !now.Before(c.Expires) })
		n.Kubeconfigs = slices.Concat(kept[max(len(kept)-protocol.MaxCertificates+1, 0):], []protocol.Certificate{c})
		r.core.Roster.Save(n)
	}
}

// Serial is what n's certificates must carry, or zero if its name was never revoked.
func (r *Registry) Serial(n *membership.Node) uint64 {
	return r.current().Find(protocol.RevokedNode, n.Name).Serial
}

// Instruct gives a node its serial, and a control plane the list.
func (r *Registry) Instruct(n *membership.Node, d *protocol.DesiredState) {
	if d.Serial = r.Serial(n); r.core.Election.Trusts(n) {
		d.Revocations = r.list
	}
}

// Enforcement says which control planes refuse all that is revoked.
func (r *Registry) Enforcement() (e protocol.Enforcement) {
	for _, n := range r.core.Roster.InfraWhere((*membership.Node).ControlPlane) {
		names := &e.Pending
		switch {
		case old(n):
			names = &e.Old
		case n.Revocations.Enforced >= r.current().Revision:
			names = &e.Done
		case n.Silent || !n.Serving:
			names = &e.Away
		}
		*names = append(*names, n.Name)
	}
	return e
}

// Gap says why revoked certificates still work on account of n, if they do.
func (r *Registry) Gap(n *membership.Node) string {
	list := r.current()
	switch own := list.Find(protocol.RevokedNode, n.Name); {
	case old(n) && slices.ContainsFunc(list.List, func(x protocol.Revocation) bool { return !x.Quiet }):
		return "its image is too old to refuse revoked certificates"
	case list.Spares(own) && !own.Quiet && n.Committed && n.Level == 0:
		return "its image is too old for a new certificate, so those of the revoked machine that had its name still work"
	}
	return ""
}
