package formation

import (
	"cmp"
	"container/list"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// The kinds of record. The last four are followed by a slash and a name or key.
const (
	manifestRecord    = "manifest"
	clusterRecord     = "cluster"
	credentialsRecord = "credentials"
	nodeRecord        = "node"
	revokedRecord     = "revoked"
	approvalRecord    = "approval"
	taskRecord        = "chore"
)

// Changes are what some events did.
type Changes struct {
	// Records must be stored all or none. A nil value deletes its record.
	Records map[string][]byte
	// Wake holds the keys of the nodes whose orders may differ, unless WakeAll.
	Wake    []string
	WakeAll bool
	// Status is true when Status may differ.
	Status bool
	Events []Event
}

// Event is a line for the audit log.
type Event struct {
	Kind   string
	Node   string
	Detail string
}

// EventFormed is the Kind of the commit of an init.
const EventFormed = "formed"

// pending collects Changes. Records are encoded once, in Take.
type pending struct {
	Changes
	dirty map[string]any
}

// Take returns the changes since the last call.
func (s *State) Take() (Changes, error) {
	p := s.pending
	s.pending = pending{}
	if len(p.dirty) > 0 {
		p.Records = make(map[string][]byte, len(p.dirty))
	}
	for name, record := range p.dirty {
		p.Records[name] = nil
		if record != nil {
			data, err := json.Marshal(record)
			if err != nil {
				return Changes{}, fmt.Errorf("encoding the record %s: %w", name, err)
			}
			p.Records[name] = data
		}
	}
	return p.Changes, nil
}

// put stores a record, or deletes it when it is nil.
func (s *State) put(name string, record any) {
	if s.pending.dirty == nil {
		s.pending.dirty = map[string]any{}
	}
	s.pending.dirty[name] = record
	s.pending.Status = true
}

func (s *State) saveCluster() { s.put(clusterRecord, &s.cluster) }

// nextNumber sets a task, a step or a turn apart from all before it, so that a late report settles nothing newer.
func (s *State) nextNumber() uint64 {
	s.cluster.Task++
	s.saveCluster()
	return s.cluster.Task
}

func (s *State) save(n *node) {
	s.put(nodeRecord+"/"+n.Name, n)
	s.touch(n)
}

// touch wakes those who may see a change in n.
func (s *State) touch(n *node) {
	s.pending.Status = true
	s.wake(n)
	if n.capped() {
		for _, other := range s.core {
			s.wake(other)
		}
	}
}

func (s *State) wake(n *node) {
	if n != nil {
		s.pending.Wake = append(s.pending.Wake, n.Key)
	}
}

func (s *State) note(kind, name, format string, args ...any) {
	s.pending.Events = append(s.pending.Events, Event{kind, name, fmt.Sprintf(format, args...)})
}

// New starts a cluster that nobody has enrolled in. generation is that of the
// newest credentials, and lease is how long a turn lasts without a heartbeat.
func New(m manifests.Manifest, generation uint64, lease time.Duration) (*State, error) {
	s := empty(lease)
	var err error
	if s.plan, err = newPlan(m); err != nil {
		return nil, err
	}
	s.credentials.Generation, s.change.Image = generation, change.ImageDigests(m.Image)
	s.saveChange()
	s.put(manifestRecord, s.plan.Manifest)
	s.put(credentialsRecord, &s.credentials)
	s.saveCluster()
	return s, nil
}

func empty(lease time.Duration) *State {
	return &State{
		leaseLife:  lease,
		byName:     map[string]*node{},
		byKey:      map[string]*node{},
		revoked:    map[string]bool{},
		leaving:    map[string]*node{},
		rolling:    map[string]*node{},
		departed:   map[string]*departure{},
		approvals:  map[string]protocol.Approval{},
		applicants: map[string]*applicant{},
		tasks:      map[string]*list.Element{},
	}
}

// Load goes on from stored records. Nodes could not report while the rendezvous
// was away, so every time limit starts afresh.
func Load(now time.Time, records map[string][]byte, lease time.Duration) (*State, error) {
	s := empty(lease)
	for _, name := range []string{manifestRecord, clusterRecord, credentialsRecord} {
		if records[name] == nil {
			return nil, fmt.Errorf("the record %s is missing", name)
		}
	}
	var m manifests.Manifest
	var tasks []*task
	for name, data := range records {
		var err error
		switch kind, id, _ := strings.Cut(name, "/"); kind {
		case manifestRecord:
			err = json.Unmarshal(data, &m)
		case clusterRecord:
			err = json.Unmarshal(data, &s.cluster)
		case credentialsRecord:
			err = json.Unmarshal(data, &s.credentials)
		case rolloutRecord:
			err = json.Unmarshal(data, &s.rollout)
		case changeRecord:
			err = json.Unmarshal(data, &s.change)
		case nodeRecord:
			n := &node{seen: now}
			err = json.Unmarshal(data, n)
			s.index(n)
		case revokedRecord:
			s.revoked[id] = true
		case departedRecord:
			s.departed[id] = new(departure)
			err = json.Unmarshal(data, s.departed[id])
		case approvalRecord:
			var a protocol.Approval
			err = json.Unmarshal(data, &a)
			s.approvals[id] = a
		case taskRecord:
			tasks = append(tasks, new(task))
			err = json.Unmarshal(data, tasks[len(tasks)-1])
		}
		if err != nil {
			return nil, fmt.Errorf("reading the record %s: %w", name, err)
		}
	}
	slices.SortFunc(tasks, func(a, b *task) int { return cmp.Compare(a.Number, b.Number) })
	for _, c := range tasks {
		s.enqueue(c)
	}
	if l := s.cluster.Lease; l != nil {
		if s.byKey[l.Key] == nil {
			return nil, fmt.Errorf("the holder of lease %d has no record", l.Fence)
		}
		l.since, l.renewed = now, now
	}
	if s.Restoring() {
		s.held, s.heldUntil = "listening for machines of the old control plane", now.Add(hush)
	}
	var err error
	s.plan, err = newPlan(m)
	return s, err
}
