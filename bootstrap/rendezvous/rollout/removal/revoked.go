package removal

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
	"github.com/kiln/kiln/manifests"
)

const remnantRecord = "remnant-1/"

// remnant is what a revoked machine has left in the cluster. A worker has a record only while it is being removed.
type remnant struct {
	// Member is the address of its etcd member, if it may have one.
	Member       netip.Addr `json:"member,omitzero"`
	ControlPlane bool       `json:"controlPlane,omitempty"`
	// Number is that of its step, and zero until its removal begins.
	Number uint64 `json:"number,omitempty"`

	waiting string
}

// Revoked removes the machines that were revoked, which are off the roster. A replacement that
// takes the name inherits the Node, and clears the etcd member away as it joins.
type Revoked struct {
	core        *rollout.Core
	revocations *admission.Revocations
	remnants    map[string]remnant
}

func (v *Revoked) put(name string, r remnant) {
	if v.remnants[name] = r; r == (remnant{}) {
		delete(v.remnants, name)
		v.core.Journal.Put(remnantRecord+name, nil)
	} else {
		v.core.Journal.Put(remnantRecord+name, r)
	}
	v.core.Roster.WakeInfra()
}

func (v *Revoked) load(records map[string][]byte) error {
	return journal.ReadAll(records, remnantRecord, v.remnants)
}

// Note takes a node that has just been revoked.
func (v *Revoked) Note(n *membership.Node) {
	if n.HoldsKeys() && v.core.Election.Formed() {
		r := remnant{ControlPlane: n.ControlPlane()}
		if n.Member || v.core.Roster.Spec().Etcd == 0 && n.Plays(manifests.ControlPlane) {
			r.Member = n.Address
		}
		v.put(n.Name, r)
	}
}

// ControlPlanes names those that are revoked, and whose API server may still run.
func (v *Revoked) ControlPlanes() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.remnants)), func(name string) bool { return !v.remnants[name].ControlPlane })
}

// keys lists those that were revoked under the name and have not been removed, unless a node has the name now.
func (v *Revoked) keys(name string) (keys []string) {
	for key, had := range v.revocations.Names() {
		if had == name && v.revocations.Departure(key).Fate == "" && v.core.Roster.Named(name) == nil {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// step leaves alone an etcd member at an address that another machine has taken.
func (v *Revoked) step(r remnant) protocol.RemovalStep {
	if r.Member.IsValid() && !slices.ContainsFunc(v.core.Roster.At(r.Member), (*membership.Node).HoldsKeys) {
		return protocol.RemovalEtcd
	}
	return protocol.RemovalDelete
}

// request answers for a revoked machine, and reports whether it is for one.
func (v *Revoked) request(request protocol.RemoveRequest) (plan protocol.RemovalPlan, ours bool, err error) {
	keys, r := v.keys(request.Name), v.remnants[request.Name]
	if keys == nil || request.Key != "" && !slices.Contains(keys, request.Key) {
		return plan, false, nil
	}
	plan = protocol.RemovalPlan{Name: request.Name, Key: cmp.Or(request.Key, keys[0])}
	switch {
	case request.Cancel:
		return plan, true, protocol.Refusef("%s is revoked, and can come back only from a fresh disk", request.Name)
	case v.core.Election.Restoring():
		return plan, true, protocol.Refusef("the cluster is being restored; remove %s once it runs", request.Name)
	case !v.core.Election.Formed() && !request.DryRun:
		v.depart(request.Name)
		return plan, false, nil
	case r.Number == 0 && !request.DryRun:
		r.Number = v.core.NextNumber()
		v.put(request.Name, r)
	}
	doing := "deleting its Node"
	if v.step(r) == protocol.RemovalEtcd {
		plan.Steps, doing = []string{"remove its etcd member"}, "removing its etcd member"
	}
	plan.Steps = append(plan.Steps, "delete its Node and its pods, without a drain",
		"leave the machine, which is revoked; when it next calls, it erases its data and powers off")
	if v.core.Executor.Node() == nil {
		r.waiting = "waiting for an API server to be ready"
	}
	if r.Number != 0 {
		plan.Progress = rollout.WithCause(doing, r.waiting)
	}
	return plan, true, nil
}

func (v *Revoked) depart(name string) {
	for _, key := range v.keys(name) {
		v.revocations.Depart(key, admission.Departure{Name: name, Fate: protocol.CodeWipe, Number: v.core.NextNumber()})
		v.core.Journal.Note("removed", name, "key %s, which was revoked", membership.ShortKey(key))
	}
	v.put(name, remnant{})
}

func (v *Revoked) jobs() (jobs []rollout.Job) {
	for _, name := range slices.Sorted(maps.Keys(v.remnants)) {
		r := v.remnants[name]
		if r.Number == 0 || v.core.Roster.Named(name) != nil || len(jobs) == rollout.MaxBatch {
			continue
		}
		removal := protocol.Removal{ID: r.Number, Step: v.step(r), Name: name, Address: r.Member, Silent: true}
		jobs = append(jobs, rollout.Job{
			ID:   r.Number,
			Send: func(d *protocol.DesiredState) { d.Removals = append(d.Removals, removal) },
			Settle: func(_ time.Time, result rollout.Result) {
				switch r.waiting = cmp.Or(result.Failure, result.Waiting); {
				case r.waiting != "":
					v.remnants[name] = r
				case r.Member.IsValid():
					v.put(name, remnant{ControlPlane: r.ControlPlane, Number: v.core.NextNumber()})
				default:
					v.depart(name)
				}
			},
		})
	}
	return jobs
}

// tick lets go of what a replacement has inherited.
func (v *Revoked) tick() {
	for name := range v.remnants {
		if v.core.Roster.Named(name) != nil {
			v.put(name, remnant{})
		}
	}
}

// abandon is for records from a backup: a replacement may have taken a name or an address since.
func (v *Revoked) abandon() {
	for name := range v.remnants {
		v.put(name, remnant{})
	}
}
