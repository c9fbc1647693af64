package rendezvous

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
)

// watchedQuiet is how long a node may be quiet before it is called, while someone follows the status.
const watchedQuiet = 5 * time.Second

func (c operatorCall) status(r protocol.StatusRequest) (protocol.Status, error) {
	return c.awaitStatus(r, protocol.PollWait)
}

// awaitStatus answers once the revision is another than r.After, or the wait is over.
func (c operatorCall) awaitStatus(r protocol.StatusRequest, wait time.Duration) (status protocol.Status, err error) {
	if r.RollCall {
		if err := c.callRoll(everyone); err != nil {
			return status, err
		}
	}
	for deadline := time.Now().Add(wait); ; {
		var unchanged <-chan struct{}
		err := c.do(func(s *formation.State, now time.Time) error {
			if r.After != "" {
				s.RollCall().All(now, watchedQuiet)
			}
			if revision := c.ledger.statusRevision(); revision == r.After && time.Now().Before(deadline) {
				unchanged = c.ledger.status
			} else {
				status = s.View().Status()
				status.Revision, status.Time, status.Certificates = revision, now, c.certificates()
			}
			return nil
		})
		if err != nil || unchanged == nil {
			return status, err
		}
		if _, err := c.ledger.await(c.ctx, unchanged, time.After(min(time.Until(deadline), watchedQuiet/2))); err != nil {
			return status, err
		}
	}
}

func (c operatorCall) show(r protocol.NodeRequest) (d protocol.NodeDetail, err error) {
	if err := c.callRoll(func(roll membership.RollCall, now time.Time) { roll.One(now, r.Name) }); err != nil {
		return d, err
	}
	return submit(c.call, detail, r.Name)
}

func (c operatorCall) hiddenDetail(q protocol.Question) (protocol.Answer, error) {
	d, err := submit(c.call, detail, q.Node)
	if err != nil {
		return protocol.Answer{}, err
	}
	hider, errHider := c.hider(d.Name, d.Role)
	data, err := json.MarshalIndent(d, "", "  ")
	if err := cmp.Or(errHider, err); err != nil {
		return protocol.Answer{}, err
	}
	return protocol.Answer{Text: hider.HideJSON(data)}, nil
}

func detail(s *formation.State, now time.Time, name string) (protocol.NodeDetail, error) {
	d, err := s.View().Detail(name)
	d.Time = now
	return d, err
}

func everyone(roll membership.RollCall, now time.Time) { roll.All(now, 0) }

func (c operatorCall) callRoll(call func(membership.RollCall, time.Time)) error {
	if err := c.checkCaller(); err != nil {
		return err
	}
	return c.ledger.callRoll(c.ctx, call)
}

// callRoll returns once each node that is called has answered, or has had its time.
func (l *ledger) callRoll(ctx context.Context, call func(membership.RollCall, time.Time)) error {
	var called time.Time
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		var open bool
		if err := l.do(ctx, func(s *formation.State, now time.Time) error {
			if called.IsZero() {
				call(s.RollCall(), now)
				called = now
			}
			open = s.RollCall().Awaited(now, called)
			return nil
		}); err != nil || !open {
			return err
		}
		if _, err := l.await(ctx, nil, time.After(pause)); err != nil {
			return err
		}
	}
}

// tidyProblems bounds what a node can have shown and stored.
func tidyProblems(all []protocol.Problem) []protocol.Problem {
	all = all[:min(len(all), protocol.MaxProblems)]
	for i, p := range all {
		p.Kind, p.Subject = protocol.ProblemKind(line(string(p.Kind), maxPhase)), line(p.Subject, maxWord)
		p.Message, p.Remedy, p.Since = line(p.Message, maxError/2), line(p.Remedy, maxError/2), p.Since.UTC()
		// JSON cannot write a year that a change of zone has taken out of four digits.
		if p.Since.Year() < 1970 || p.Since.Year() > 9000 {
			p.Since = time.Time{}
		}
		all[i] = p
	}
	return all
}

func tidyVitals(v *protocol.Vitals) {
	if v == nil {
		return
	}
	const maxName = 96
	v.Disks, v.Units = v.Disks[:min(len(v.Disks), protocol.MaxDisks)], v.Units[:min(len(v.Units), protocol.MaxUnits)]
	v.Addresses = v.Addresses[:min(len(v.Addresses), protocol.MaxAddresses)]
	words := []*string{&v.Kernel, (*string)(&v.Clock)}
	for i := range v.Disks {
		words = append(words, &v.Disks[i].Path, &v.Disks[i].Source, &v.Disks[i].Type)
	}
	for i := range v.Units {
		words = append(words, &v.Units[i].Name, &v.Units[i].State)
	}
	for i := range v.Addresses {
		words = append(words, &v.Addresses[i].Interface)
	}
	for _, word := range words {
		*word = line(*word, maxName)
	}
}
