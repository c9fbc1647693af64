package rendezvous

import (
	"context"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/must"
)

func TestManyWorkersBehindOneAddress(t *testing.T) {
	t.Parallel()
	s := startSite(t, "", 1)
	crowd := s.crowd(300)
	s.joinAll(s.found(), crowd)
	s.members[0].restart()
	if got := len(s.status().Nodes); got != 301 {
		t.Fatalf("%d nodes", got)
	}
}

func (s *site) crowd(n int) (crowd []*machine) {
	for range n {
		crowd = append(crowd, s.machine("worker", "localhost"))
	}
	return crowd
}

// joinAll fails on any error: nothing is tried again.
func (s *site) joinAll(founder *machine, crowd []*machine) {
	ctx, done := context.WithCancel(s.t.Context())
	defer done()
	go func() {
		defer done()
		for revision := ""; ; {
			o, err := founder.Poll(ctx, revision)
			if revision = o.Revision; err == nil {
				err = founder.Settle(ctx, s.results(o.Tasks))
			}
			if err != nil {
				if ctx.Err() == nil {
					s.t.Errorf("the control plane: %v", err)
				}
				return
			}
		}
	}()
	var group errgroup.Group
	for i, m := range crowd {
		group.Go(func() error {
			urls := s.manifest.Rendezvous.URLs
			err := m.enrol(urls[i%len(urls)])
			if err == nil {
				err = m.Report(ctx, protocol.Report{Phase: protocol.PhaseJoining, Attempt: 1})
			}
			for o := (protocol.DesiredState{}); err == nil && o.Token == nil; {
				o, err = m.Poll(ctx, o.Revision)
			}
			return err
		})
	}
	must.Do(group.Wait())
}
