package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/protocol"
)

func (c *Cluster) care() client.Care { return client.Care{Client: c.Rendezvous} }

// ReadLog gives a node's log to each, a piece at a time. With follow it goes on until the
// context ends, through restarts of the rendezvous and of the node, which it reports as Progress.
func (c *Cluster) ReadLog(ctx context.Context, node string, query protocol.LogQuery, follow bool, each func(text string) error, report Reporter) error {
	q := protocol.Question{Node: node, Kind: protocol.QuestionLog, Log: query}
	for begun, away := false, false; ; {
		a, err := c.care().Ask(ctx, q)
		if err != nil {
			// A node that answered without a cursor is one that cannot be followed.
			if !follow || !begun || q.Log.After == nil || ctx.Err() != nil || protocol.CodeOf(err) == protocol.CodeInvalid {
				return err
			}
			if !away {
				report.send(Progress{[]string{err.Error() + "; trying again"}})
			}
			away = true
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
			continue
		}
		if err := each(a.Text); err != nil || !a.More && !follow {
			return err
		}
		q.Log.After, q.Log.Wait, begun, away = a.Cursor, !a.More, true, false
	}
}

// RebootPlan is what a reboot has yet to do.
type RebootPlan struct {
	protocol.RebootPlan
	// Disruptive is false for a plan that cancels, or only follows a reboot that is under way.
	Disruptive bool

	request protocol.RebootRequest
}

// PlanReboot ties the request to the machine's present boot.
func (c *Cluster) PlanReboot(ctx context.Context, r protocol.RebootRequest) (RebootPlan, error) {
	r.DryRun = true
	plan, err := afterStart(ctx, c.care().Reboot, r)
	r.DryRun, r.BootID, r.Undrained = false, plan.BootID, plan.Undrained
	return RebootPlan{plan, !r.Cancel && (plan.Progress == "" || r.Force || r.Now), r}, err
}

// afterStart waits a little for a rendezvous that answers, but has yet to hear from the machines.
func afterStart[Request, Plan any](ctx context.Context, ask func(context.Context, Request) (Plan, error), r Request) (Plan, error) {
	for tries := 1; ; tries++ {
		plan, err := ask(ctx, r)
		if refusal, ok := errors.AsType[*protocol.Error](err); !ok || refusal.Code != protocol.CodeRetry || tries == 30 || ctx.Err() != nil {
			return plan, err
		}
		time.Sleep(time.Second)
	}
}

// Reboot starts the reboot, and follows it to its end.
func (c *Cluster) Reboot(ctx context.Context, plan RebootPlan, timeout time.Duration, report Reporter) (last protocol.RebootPlan, err error) {
	request := plan.request
	err = follower{
		what: "reboot", advice: ", with --force to pass over disruption budgets, with --now, or with --cancel", timeout: timeout, every: 500 * time.Millisecond,
		show: func(lines []string) { report.send(Progress{lines}) },
	}.follow(ctx, func(context.Context) (_ []string, _ bool, err error) {
		// The timeout must not cut short the request that starts it.
		if last, err = c.care().Reboot(ctx, request); err != nil || last.Done {
			return nil, err == nil, err
		}
		if request.DryRun = true; last.Progress == "" {
			return nil, true, fmt.Errorf("the reboot of %s was cancelled", last.Name)
		}
		return []string{last.Progress}, false, nil
	})
	return last, err
}

// PlanDefrag says which members would be defragmented, in their order.
func (c *Cluster) PlanDefrag(ctx context.Context) (protocol.DefragPlan, error) {
	return afterStart(ctx, c.care().Defrag, protocol.DefragRequest{DryRun: true})
}

// Defrag starts the defragmentation, and follows it to its end.
func (c *Cluster) Defrag(ctx context.Context, plan protocol.DefragPlan, timeout time.Duration, report Reporter) (last protocol.DefragPlan, err error) {
	request := protocol.DefragRequest{Run: plan.Run}
	err = follower{
		what: "defragmentation", timeout: timeout, every: 500 * time.Millisecond, show: func(lines []string) { report.send(Progress{lines}) },
	}.follow(ctx, func(context.Context) (_ []string, _ bool, err error) {
		if last, err = c.care().Defrag(ctx, request); err != nil {
			return nil, false, err
		}
		if request.DryRun = true; last.Failure != "" {
			err = fmt.Errorf("the defragmentation has stopped, after %d members: %s", len(last.Members), last.Failure)
		}
		return []string{last.Progress}, last.Done, err
	})
	return last, err
}

// EtcdMember is a member of etcd, under its machine's name.
type EtcdMember struct {
	Name string `json:"name"`
	protocol.EtcdMember
}

// EtcdStatus is what the members' machines last said of them.
type EtcdStatus struct {
	Members []EtcdMember `json:"members"`
	Leader  string       `json:"leader,omitempty"`
	// Alarms are those that any member knows of.
	Alarms   []string           `json:"alarms"`
	Problems []protocol.Problem `json:"problems,omitempty"`
}

// EtcdStatus needs no API server, and no quorum.
func (c *Cluster) EtcdStatus(ctx context.Context) (EtcdStatus, error) {
	status, err := c.Rendezvous.StatusNow(ctx)
	s := EtcdStatus{Members: []EtcdMember{}, Alarms: []string{}}
	for _, n := range status.Nodes {
		if n.Etcd == nil {
			continue
		}
		m := EtcdMember{n.Name, *n.Etcd}
		switch {
		case n.Silent:
			m.Error = "its machine is silent"
		case !n.Silence.Since.IsZero():
			m.Error = "its machine does not answer"
		case m.ID == "" && m.Error == "":
			m.Error = "its machine does not report on it; one with an image of an older Kiln never does"
		case m.Leader:
			s.Leader = n.Name
		}
		s.Members, s.Alarms = append(s.Members, m), append(s.Alarms, m.Alarms...)
		for _, p := range n.Problems {
			if (p.Kind == protocol.ProblemEtcdAlarm || p.Kind == protocol.ProblemEtcdSize) &&
				!slices.ContainsFunc(s.Problems, func(seen protocol.Problem) bool { return seen.Kind == p.Kind }) {
				s.Problems = append(s.Problems, p)
			}
		}
	}
	slices.Sort(s.Alarms)
	s.Alarms = slices.Compact(s.Alarms)
	return s, err
}
