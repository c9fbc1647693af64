// Package etcdcare watches the machine's member of etcd, and keeps etcd from filling up.
//
// The machine whose member leads does that for all members, one at a time. So it needs no
// rendezvous, and no lock, which a full etcd could not grant.
package etcdcare

import (
	"context"
	"fmt"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/etcdadmin"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

const (
	interval = 4 * time.Second
	task     = "making room in etcd"
	// stepPatience is how long an operator's step waits for the other members, and how long they keep still for it.
	stepPatience = time.Minute
	// remembered is how long the status tells of an alarm that is over.
	remembered = time.Hour
)

// Etcd is an etcdadmin.Client.
type Etcd interface {
	Status(ctx context.Context, url string) (etcdadmin.Status, error)
	Voters(context.Context) ([]etcdadmin.Voter, error)
	StandDown(ctx context.Context, peerURL string) error
	Compact(ctx context.Context, revision int64) error
	Defragment(ctx context.Context, url string) error
	Disarm(context.Context) error
}

// Keeper is the controller.
type Keeper struct {
	Status  *control.Status
	Desired control.Input[protocol.DesiredState]
	// Member returns the way to the machine's own member, or nil while it has none.
	Member func(protocol.DesiredState) (Etcd, etcdadmin.Voter)
}

// Run implements control.Controller.
func (k Keeper) Run(ctx context.Context) {
	w := watch{status: k.Status, tender: tender{busy: func() bool { return k.Desired.Get().MemberBusy }}}
	for ok := true; ok; ok = control.Sleep(ctx, interval) {
		o := k.Desired.Get()
		if w.etcd, w.self = k.Member(o); w.etcd != nil {
			w.pass(ctx, o)
		}
	}
}

// watch is what the Keeper remembers from one pass to the next.
type watch struct {
	status *control.Status
	tender
	// wasFull is when it last saw the alarm.
	wasFull time.Time
	raised  string
	// step is the last of an operator's, and stepSeen when that came.
	step     uint64
	stepSeen time.Time
}

func (w *watch) pass(ctx context.Context, o protocol.DesiredState) {
	own, err := w.observe(ctx)
	step := o.Defrag
	if step != nil && step.ID != w.step {
		w.step, w.stepSeen = step.ID, time.Now()
	}
	patient := time.Since(w.stepSeen) < stepPatience
	switch {
	case step != nil && step.Name == o.Machine.Name && w.status.Report.Get().Defrag.ID != step.ID:
		if err == nil {
			err = w.onRequest(ctx, own)
		}
		if ctx.Err() != nil || err != nil && patient {
			return
		}
		report := protocol.DefragReport{ID: step.ID}
		if err != nil {
			report.Failure = err.Error()
		}
		_, _ = w.observe(ctx)
		w.status.Report.Update(func(r *protocol.Report) { r.Defrag = report })
	case !own.Leader || step != nil && patient:
		w.status.Outcome(task, nil)
	default:
		if w.status.Outcome(task, w.tend(ctx, own)); own.Full() {
			_, _ = w.observe(ctx)
		}
	}
}

func (w *watch) observe(ctx context.Context) (etcdadmin.Status, error) {
	own, err := w.etcd.Status(ctx, w.self.ClientURL)
	if err != nil {
		// etcdctl's own words are only that a deadline has passed.
		own.Error = "it does not answer"
	}
	w.status.Report.Update(func(r *protocol.Report) { r.Etcd = own.EtcdMember })
	if own.Full() {
		w.wasFull = time.Now()
	}
	if p := problemOf(own.EtcdMember, w.wasFull); p.Message != "" {
		// One key would keep the time of a lesser problem.
		w.raiseOnly(fmt.Sprint("etcd ", p.Kind, p.Notice), p)
	} else {
		w.raiseOnly("", p)
	}
	return own, err
}

func (w *watch) raiseOnly(key string, p protocol.Problem) {
	if key != "" {
		w.status.Raise(key, p)
	}
	if w.raised != key {
		w.status.Clear(w.raised)
	}
	w.raised = key
}

const raiseQuota = "raise cluster.etcd.args.quota-backend-bytes and run kiln apply"

func problemOf(m protocol.EtcdMember, wasFull time.Time) protocol.Problem {
	quota := manifests.Size(m.Quota)
	switch {
	case len(m.Alarms) > 0 && !onlyFull(m):
		return protocol.Problem{
			Kind: protocol.ProblemEtcdAlarm, Message: "etcd has raised the alarm CORRUPT, since its members' data differ, and serves nothing",
			Remedy: "restore the last backup with kiln restore",
		}
	case m.Full() && hasRoom(m):
		return protocol.Problem{
			Kind: protocol.ProblemEtcdAlarm, Message: "etcd has raised the alarm NOSPACE and takes no writes, though this member has room",
			Remedy: "wait, since Kiln clears the alarm once all members have room; kiln etcd status shows them",
		}
	case m.Full():
		return protocol.Problem{
			Kind: protocol.ProblemEtcdAlarm, Message: fmt.Sprintf("etcd is full, at its quota of %s: it has raised the alarm NOSPACE and takes no writes", quota),
			Remedy: fmt.Sprintf("%s, or free about %d MiB with kubectl delete (ConfigMaps, Secrets and Events can go, but not a namespace or what has a finalizer); Kiln then clears the alarm",
				raiseQuota, (m.Size-roomyUpTo(m))>>20+1),
		}
	case m.Percent(m.InUse) >= nearlyFull:
		return protocol.Problem{
			Kind: protocol.ProblemEtcdSize, Message: fmt.Sprintf("etcd's data takes %d%% of its quota of %s, at which it stops taking writes", m.Percent(m.InUse), quota),
			Remedy: "delete objects that are not needed, or " + raiseQuota,
		}
	case time.Since(wasFull) < remembered:
		return protocol.Problem{
			Kind: protocol.ProblemEtcdSize, Notice: true,
			Message: "etcd was full, with the alarm NOSPACE, and took no writes until " + wasFull.UTC().Format(time.RFC3339) + ", when Kiln had made room",
		}
	}
	return protocol.Problem{}
}
