package rollout

import (
	"cmp"
	"container/list"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
)

const (
	taskRecord = "chore/"
	// MaxBatch is the most tasks, or jobs of one kind, in one desired state.
	MaxBatch = 32
)

// task is the one piece of work outstanding for a name. A newer one replaces it.
type task struct {
	Number    uint64             `json:"number"`
	Admission protocol.Admission `json:"admission"`
	Attempt   uint64             `json:"attempt,omitempty"`
	Revoked   bool               `json:"revoked,omitempty"`
	Ghost     bool               `json:"ghost,omitempty"`
	// Evict passes to the task that replaces this one.
	Evict bool `json:"evict,omitempty"`
	// Voter marks the revocation of an etcd member, which etcd still counts.
	Voter bool `json:"voter,omitempty"`
	// Urgent puts a control plane, whose lease is running, before the workers.
	Urgent      bool                 `json:"urgent,omitempty"`
	Relabelling protocol.Relabelling `json:"remarking,omitzero"`
	// OnlyRelabels means that the node has no token left to delete.
	OnlyRelabels bool `json:"onlyMarks,omitempty"`
}

func (t *task) id() string { return strconv.FormatUint(t.Number, 10) }

// Tasks is the queue of admissions to record in the cluster, and of tokens to mint or delete there.
type Tasks struct {
	core   *Core
	queue  list.List
	byName map[string]*list.Element
}

// Load reads the queue.
func (q *Tasks) Load(records map[string][]byte) error {
	all := map[string]task{}
	err := journal.ReadAll(records, taskRecord, all)
	for _, t := range slices.SortedFunc(maps.Values(all), func(a, b task) int { return cmp.Compare(a.Number, b.Number) }) {
		q.enqueue(&t)
	}
	return err
}

// Len counts the tasks outstanding.
func (q *Tasks) Len() int { return q.queue.Len() }

func (q *Tasks) of(name string) *task {
	if e := q.byName[name]; e != nil {
		return e.Value.(*task)
	}
	return nil
}

// Outstanding says whether n has a task, and whether that only changes labels and taints.
func (q *Tasks) Outstanding(n *membership.Node) (has, onlyRelabels bool) {
	t := q.of(n.Name)
	return t != nil, t != nil && t.OnlyRelabels
}

// wanted is the attempt that n should have a token for, or zero.
func (q *Tasks) wanted(n *membership.Node) uint64 {
	if q.core.Election.Step(n) == protocol.StepJoin {
		return n.Attempt
	}
	return 0
}

// SyncToken adds a task if n's tokens are not the ones that it should have.
func (q *Tasks) SyncToken(n *membership.Node) {
	if q.wanted(n) != n.Minted {
		q.add(n)
	}
}

// Record has the cluster record n as it is now. A token that n has is lost by that, and it gets another.
func (q *Tasks) Record(n *membership.Node) { q.add(n) }

// RecordWithTaints also gives n's Node all of the manifest's taints.
func (q *Tasks) RecordWithTaints(n *membership.Node) {
	q.add(n).Relabelling.Taint = q.core.Roster.Spec().LabelsAndTaints(n).Taints
}

// Relabel brings the labels and taints of n's Node to the manifest.
func (q *Tasks) Relabel(n *membership.Node) {
	has, onlyRelabels := q.Outstanding(n)
	q.add(n).OnlyRelabels = !has || onlyRelabels
}

// DeleteGhost deletes the Node that a removed machine's kubelet may have registered again.
func (q *Tasks) DeleteGhost(name string) {
	q.put(&task{Number: q.core.NextNumber(), Admission: protocol.Admission{Name: name}, Revoked: true, Ghost: true})
}

// EvictPods has a revoked node's Node marked and its pods ended, even if that is being done already.
func (q *Tasks) EvictPods(name string) {
	t := *cmp.Or(q.of(name), &task{Admission: protocol.Admission{Name: name}, Revoked: true})
	t.Number, t.Evict = q.core.NextNumber(), true
	q.put(&t)
}

// Restart is for a cluster that comes back from a snapshot. That is a moment newer than
// the records, its tokens have ended, and its etcd has none of the old members.
func (q *Tasks) Restart() {
	for _, n := range q.core.Roster.Select((*membership.Node).InKubernetes) {
		q.reset(n)
	}
	for name := range q.byName {
		q.of(name).Voter = false
		q.core.Journal.Put(taskRecord+name, q.of(name))
	}
}

// reset leaves n without a token until it asks again.
func (q *Tasks) reset(n *membership.Node) *task {
	n.Attempt = 0
	return q.add(n)
}

func (q *Tasks) add(n *membership.Node) *task {
	want := q.core.Roster.Spec().LabelsAndTaints(n)
	had := cmp.Or(n.LabelsAndTaints, &want)
	n.Minted, n.Token, n.Renew, n.LabelsAndTaints = q.wanted(n), nil, time.Time{}, had
	t := &task{
		Number:    q.core.NextNumber(),
		Admission: protocol.Admission{Name: n.Name, Role: n.Role, Address: n.Address, Labels: want.Labels},
		Attempt:   n.Minted,
		Urgent:    n.HoldsKeys(),
	}
	t.Evict = cmp.Or(q.of(n.Name), t).Evict
	if n.Committed {
		n.LabelsAndTaints, t.Relabelling = &want, relabelling(*had, want, cmp.Or(q.of(n.Name), t).Relabelling)
	}
	q.core.Roster.Save(n)
	q.put(t)
	return t
}

// relabelling returns what has changed, with what the task that is replaced still owed.
func relabelling(had, want protocol.LabelsAndTaints, owed protocol.Relabelling) protocol.Relabelling {
	pick := func(keep func(string) bool, lists ...[]string) []string {
		all := slices.DeleteFunc(slices.Concat(lists...), func(item string) bool { return !keep(item) })
		slices.Sort(all)
		return slices.Compact(all)
	}
	return protocol.Relabelling{
		Unlabel: pick(func(key string) bool { _, kept := want.Labels[key]; return !kept }, owed.Unlabel, slices.Collect(maps.Keys(had.Labels))),
		Untaint: pick(func(t string) bool { return !slices.Contains(want.Taints, t) }, owed.Untaint, had.Taints),
		Taint:   pick(func(t string) bool { return !slices.Contains(had.Taints, t) || slices.Contains(owed.Taint, t) }, want.Taints),
	}
}

func (q *Tasks) put(t *task) {
	q.Drop(t.Admission.Name)
	q.enqueue(t)
	q.core.Journal.Put(taskRecord+t.Admission.Name, t)
	q.wakeExecutor()
}

func (q *Tasks) enqueue(t *task) {
	if t.Urgent {
		q.byName[t.Admission.Name] = q.queue.PushFront(t)
	} else {
		q.byName[t.Admission.Name] = q.queue.PushBack(t)
	}
}

// Drop deletes the task for a name, if there is one.
func (q *Tasks) Drop(name string) {
	if e := q.byName[name]; e != nil {
		q.queue.Remove(e)
		delete(q.byName, name)
		q.core.Journal.Put(taskRecord+name, nil)
		q.wakeExecutor()
	}
}

func (q *Tasks) wakeExecutor() {
	if n := q.core.Executor.node; n != nil {
		q.core.Journal.Wake(n.Key)
	}
}

func (q *Tasks) batch() (tasks []protocol.Task) {
	for e := q.queue.Front(); e != nil && len(tasks) < MaxBatch; e = e.Next() {
		t := e.Value.(*task)
		tasks = append(tasks, protocol.Task{ID: t.id(), Admission: t.Admission, Attempt: t.Attempt, Revoked: t.Revoked, Evict: t.Evict, Ghost: t.Ghost, Relabelling: t.Relabelling})
	}
	return tasks
}

func (q *Tasks) revokedVoters() (count int) {
	// Urgent tasks are at the front.
	for e := q.queue.Front(); e != nil && e.Value.(*task).Urgent; e = e.Next() {
		if e.Value.(*task).Voter {
			count++
		}
	}
	return count
}

// renewTokens replaces those near their end. A silent node gets none until it asks again.
func (q *Tasks) renewTokens(now time.Time) {
	due := q.core.Roster.Select(func(n *membership.Node) bool { return n.Token != nil && !now.Before(n.Renew) })
	for _, n := range due[:min(len(due), PerTick)] {
		if n.Silent {
			n.Attempt = 0
		}
		q.add(n)
	}
}

// Settle takes the result of a task from any control plane of the cluster.
func (q *Tasks) Settle(now time.Time, from *membership.Node, r protocol.TaskResult) {
	n, t := q.core.Roster.Named(r.Node), q.of(r.Node)
	if t == nil || t.id() != r.ID {
		// A slow control plane may have minted this after the last deletion.
		if r.Token != nil && n != nil && n.Minted == 0 {
			q.add(n)
		}
		return
	}
	if t.Attempt != 0 {
		if r.Token == nil {
			return
		}
		// The token ends by the cluster's clock. The floor keeps a clock that is
		// badly off from having tokens minted without pause.
		life := r.Token.Expires.Sub(now.Add(from.Skew))
		n.Renew = now.Add(max(life-min(life/4, time.Minute), 10*time.Second))
		n.Token = &protocol.Token{Attempt: t.Attempt, Value: r.Token.Value, Expires: r.Token.Expires}
		q.core.Roster.Save(n)
		q.core.Journal.Note("token", n.Name, "minted by %s for attempt %d", from.Name, t.Attempt)
	}
	q.Drop(r.Node)
	q.core.Executor.progressed(tasksJob)
	if t.Voter {
		q.core.Roster.WakeInfra()
	}
}
