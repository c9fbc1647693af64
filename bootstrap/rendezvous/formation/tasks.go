package formation

import (
	"slices"
	"strconv"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// taskBatch is the most tasks in one set of orders, and in one Settle.
const taskBatch = 32

// task is the one piece of work outstanding for a name. A newer one replaces it.
type task struct {
	Number    uint64             `json:"number"`
	Admission protocol.Admission `json:"admission"`
	Attempt   uint64             `json:"attempt,omitempty"`
	Revoked   bool               `json:"revoked,omitempty"`
	Ghost     bool               `json:"ghost,omitempty"`
	// Voter marks the revocation of an etcd member, which etcd still counts.
	Voter bool `json:"voter,omitempty"`
	// Urgent puts a control plane, whose lease is running, before the workers.
	Urgent      bool                 `json:"urgent,omitempty"`
	Relabelling protocol.Relabelling `json:"remarking,omitzero"`
	// OnlyMarks means that the node has no token left to delete.
	OnlyMarks bool `json:"onlyMarks,omitempty"`
}

func (c *task) id() string { return strconv.FormatUint(c.Number, 10) }

// wanted is the attempt that n should have a token for, or zero.
func (s *State) wanted(n *node) uint64 {
	if s.step(n) == protocol.StepJoin {
		return n.Attempt
	}
	return 0
}

// tend adds a task if the node's tokens are not the ones that it should have.
func (s *State) tend(n *node) {
	if s.wanted(n) != n.Minted {
		s.addTask(n)
	}
}

func (s *State) addTask(n *node) *task {
	n.Minted, n.Token, n.Renew = s.wanted(n), nil, time.Time{}
	s.save(n)
	machine, _ := s.plan.machine(n.Name, n.Role)
	c := &task{
		Number:    s.nextNumber(),
		Admission: protocol.Admission{Name: n.Name, Role: n.Role, Address: n.Address, Labels: machine.Labels},
		Attempt:   n.Minted,
		Urgent:    n.capped(),
	}
	s.remark(n, c)
	s.dropTask(n.Name)
	s.enqueue(c)
	s.put(taskRecord+"/"+n.Name, c)
	s.wake(s.doer)
	return c
}

func (s *State) enqueue(c *task) {
	if c.Urgent {
		s.tasks[c.Admission.Name] = s.queue.PushFront(c)
	} else {
		s.tasks[c.Admission.Name] = s.queue.PushBack(c)
	}
}

func (s *State) dropTask(name string) {
	if e := s.tasks[name]; e != nil {
		s.queue.Remove(e)
		delete(s.tasks, name)
		s.put(taskRecord+"/"+name, nil)
		s.wake(s.doer)
	}
}

func (s *State) batch() (tasks []protocol.Task) {
	for e := s.queue.Front(); e != nil && len(tasks) < taskBatch; e = e.Next() {
		c := e.Value.(*task)
		tasks = append(tasks, protocol.Task{ID: c.id(), Admission: c.Admission, Attempt: c.Attempt, Revoked: c.Revoked, Ghost: c.Ghost, Relabelling: c.Relabelling})
	}
	return tasks
}

// renewToken replaces a token near its end. A silent node gets none until it asks again.
func (s *State) renewToken(n *node) {
	if n.silent {
		n.Attempt = 0
	}
	s.addTask(n)
}

// chooseDoer keeps the tasks with one control plane while it gets them done.
func (s *State) chooseDoer(now time.Time) {
	if s.queue.Len() == 0 {
		s.progress = now
	}
	if s.doer != nil && s.doer.serves() && now.Sub(s.progress) < s.leaseLife/2 {
		return
	}
	var next *node
	after := slices.Index(s.core, s.doer) + 1
	for i := range s.core {
		if n := s.core[(after+i)%len(s.core)]; n.serves() {
			next = n
			break
		}
	}
	if next != s.doer {
		s.wake(s.doer)
		s.wake(next)
	}
	s.doer, s.progress = next, now
}

// hearControlPlane is hear for what only a control plane of the cluster may do.
func (s *State) hearControlPlane(now time.Time, key string) (*node, error) {
	n, err := s.hear(now, key)
	if err == nil && (!n.plays(manifests.ControlPlane) || !n.Committed) {
		return nil, refusef("%s is not a control plane of the cluster", n.Name)
	}
	return n, err
}

// Settle takes the results of tasks from any control plane of the cluster.
func (s *State) Settle(now time.Time, key string, results []protocol.TaskResult) error {
	defer s.advance(now)
	doer, err := s.hearControlPlane(now, key)
	if err != nil {
		return err
	}
	if len(results) > taskBatch {
		return invalidf("%d results are more than a batch of %d", len(results), taskBatch)
	}
	for _, r := range results {
		s.settle(now, doer, r)
	}
	return nil
}

func (s *State) settle(now time.Time, doer *node, r protocol.TaskResult) {
	n, e := s.byName[r.Node], s.tasks[r.Node]
	if e == nil || e.Value.(*task).id() != r.ID {
		// A slow control plane may have minted this after the last deletion.
		if r.Token != nil && n != nil && n.Minted == 0 {
			s.addTask(n)
		}
		return
	}
	if attempt := e.Value.(*task).Attempt; attempt != 0 {
		if r.Token == nil {
			return
		}
		// The token ends by the cluster's clock. The floor keeps a clock that is
		// badly off from having tokens minted without pause.
		life := r.Token.Expires.Sub(now.Add(doer.skew))
		n.Renew = now.Add(max(life-min(life/4, time.Minute), 10*time.Second))
		n.Token = &protocol.Token{Attempt: attempt, Value: r.Token.Value, Expires: r.Token.Expires}
		s.save(n)
		s.note("token", n.Name, "minted by %s for attempt %d", doer.Name, attempt)
	}
	s.dropTask(r.Node)
	s.progress = now
	if e.Value.(*task).Voter {
		s.touch(doer)
	}
}
