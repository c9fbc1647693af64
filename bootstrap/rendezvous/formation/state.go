// Package formation is the rendezvous' state machine, put together from
// membership, admission, the election and the rollouts. It does no I/O and reads
// no clock: events and the time go in through State's methods, and Take hands out what changed.
//
// The caller must make the changes of an event durable before it lets anyone
// learn of the event's answer, or of anything read since. What is not stored,
// such as heartbeats, is learnt again after a restart.
package formation

import (
	"cmp"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/bootstrap/rendezvous/election"
	"github.com/kiln/kiln/bootstrap/rendezvous/hosting"
	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/bootstrap/rendezvous/revocation"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout/apply"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout/defrag"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout/reboot"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout/removal"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout/upgrade"
	"github.com/kiln/kiln/manifests"
)

// State is one cluster's. It is not safe for concurrent use.
type State struct {
	journal   *journal.Journal
	record    clusterRecord
	roster    *membership.Roster
	admission *admission.Admission
	election  *election.Election
	core      *rollout.Core
	apply     *apply.Planner
	upgrade   *upgrade.Planner
	removal   *removal.Planner
	reboot    *reboot.Planner
	defrag    *defrag.Planner
	backups   *Backups
	hosting   *hosting.Hosting

	revocation *revocation.Registry
}

// clusterRecord is one JSON object, of which each part is handed its own fields.
type clusterRecord struct {
	rosterFields
	admissionFields
	electionFields
	rolloutFields
	upgradeFields
}

// A struct cannot embed two types of one name.
type (
	rosterFields    = membership.Stored
	admissionFields = admission.Stored
	electionFields  = election.Stored
	rolloutFields   = rollout.Stored
	upgradeFields   = upgrade.Stored
)

// New starts a cluster that nobody has enrolled in. generation is that of the
// newest credentials, and lease is how long a lease lasts without a heartbeat.
func New(m manifests.Manifest, generation uint64, lease time.Duration) (*State, error) {
	spec, err := membership.NewSpec(m)
	if err != nil {
		return nil, err
	}
	s := assemble(lease)
	s.roster.Serve(spec)
	if err := s.loadPlanners(nil); err != nil {
		return nil, err
	}
	s.admission.Credentials.Reach(generation)
	s.apply.Begin(m.Image)
	s.journal.SaveCluster()
	return s, nil
}

// Load goes on from stored records. Nodes could not report while the rendezvous
// was away, so every time limit starts afresh.
func Load(now time.Time, records map[string][]byte, lease time.Duration) (*State, error) {
	s := assemble(lease)
	if err := cmp.Or(
		s.roster.Load(now, records), journal.Require(records, journal.ClusterRecord, &s.record), s.admission.Load(records),
		s.election.Resume(now), s.core.Tasks.Load(records), s.loadPlanners(records),
	); err != nil {
		return nil, err
	}
	return s, nil
}

func assemble(lease time.Duration) *State {
	s := new(State)
	s.journal = journal.New(&s.record)
	s.roster = membership.New(s.journal, &s.record.rosterFields, lease)
	s.election = election.New(s.journal, &s.record.electionFields, s.roster, lease, election.Hooks{
		Barred: func(n *membership.Node) bool { return s.upgrade.Bars(n) },
		Paused: func() bool {
			return s.apply.JoinsBehind() || slices.ContainsFunc(s.roster.Infra(), s.core.Gate.Disrupted)
		},
		LeaseChanged: func(n *membership.Node) { s.core.Tasks.SyncToken(n) },
	})
	s.core = rollout.New(s.journal, &s.record.rolloutFields, s.roster, s.election, lease)
	s.admission = admission.New(s.journal, &s.record.admissionFields, s.roster, s.election, s.core.Evict)
	// A dead machine has no connection to close.
	s.admission.Succeeded = func(n *membership.Node) { s.revocation.Node(n, true) }
	s.backups = &Backups{core: s.core}
	return s
}

func (s *State) loadPlanners(records map[string][]byte) error {
	var errRevocation, errRemoval, errUpgrade, errApply, errDefrag, errHosting error
	s.revocation, errRevocation = revocation.Load(s.core, s.admission, records)
	s.removal, errRemoval = removal.Load(s.core, s.admission, s.revocation, records)
	s.upgrade, errUpgrade = upgrade.Load(s.core, &s.record.upgradeFields, records)
	s.apply, errApply = apply.Load(s.core, records)
	s.reboot = reboot.New(s.core)
	s.defrag, errDefrag = defrag.Load(s.core, records)
	s.hosting, errHosting = hosting.Load(s.journal, s.roster, s.admission.Revocations, records)
	s.core.Register(s.removal, s.upgrade, s.apply, s.reboot, s.defrag)
	return cmp.Or(errRevocation, errRemoval, errUpgrade, errApply, errDefrag, errHosting)
}

// Take returns the changes since the last call.
func (s *State) Take() (journal.Changes, error) { return s.journal.Take() }

// Credentials says which credentials work, and ends them.
func (s *State) Credentials() *admission.Credentials { return s.admission.Credentials }

// Logouts says which logins of the status page were ended.
func (s *State) Logouts() *admission.Logouts { return s.admission.Logouts }

// Revocations says which certificates the API servers refuse, and records kubeconfigs.
func (s *State) Revocations() *revocation.Registry { return s.revocation }

// Backups has a control plane send a snapshot.
func (s *State) Backups() *Backups { return s.backups }

// RollCall changes only what people are shown.
func (s *State) RollCall() membership.RollCall { return s.roster.RollCall() }

// View describes the cluster.
func (s *State) View() View {
	return View{s.hosting, s.roster, s.admission, s.election, s.core, s.apply, s.upgrade, s.removal, s.reboot, s.revocation}
}

// Tick lets time pass. Call it about once a second.
func (s *State) Tick(now time.Time) {
	if s.hosting.Moved() {
		return
	}
	s.hosting.Tick(now, s.election.Formed())
	s.roster.Tick(now)
	s.admission.Tick(now)
	s.core.Executor.Choose()
	s.core.Tick(now)
	s.revocation.Tick(now)
	s.advance(now)
}

// advance follows every event, and acts on what that has made possible.
func (s *State) advance(now time.Time) {
	for _, n := range s.roster.Infra() {
		s.roster.NoteSilence(now, n)
	}
	s.election.Advance(now)
	s.revocation.Advance(now)
	s.core.AfterEvent()
}
