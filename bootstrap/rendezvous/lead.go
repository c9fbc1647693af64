package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/rendezvous/election"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
	"github.com/kiln/kiln/bootstrap/rendezvous/store"
)

// leadership is whether a member leads, follows, or does neither.
type leadership struct {
	ledger *ledger
	leader string
	// over is closed when that changes.
	over chan struct{}
}

func (s *server) setLeadership(l *ledger, leader string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l == s.leadership.ledger && leader == s.leadership.leader {
		return
	}
	if leader != "" {
		s.Log.Info("following", "leader", leader)
		s.dropSeed(seedRecords)
	}
	close(s.leadership.over)
	s.leadership = leadership{l, leader, make(chan struct{})}
}

func (s *server) currentLeadership() leadership {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leadership
}

// awaitLeadership spares callers an error while the store starts or elects.
func (s *server) awaitLeadership(ctx context.Context) (leadership, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for {
		p := s.currentLeadership()
		if p.ledger != nil || p.leader != "" {
			return p, nil
		}
		select {
		case <-p.over:
		case <-ctx.Done():
			return p, errNotLeading
		}
	}
}

// errUnusable marks a store that trying again will not mend.
var errUnusable = errors.New("the store cannot be served")

// lead serves one term after another.
func (s *server) lead(ctx context.Context) error {
	for {
		err := s.serveTerm(ctx)
		s.setLeadership(nil, "")
		fatal := []error{errUnusable, errSeal, store.ErrSchema, store.ErrStopped}
		if ctx.Err() != nil || slices.ContainsFunc(fatal, func(target error) bool { return errors.Is(err, target) }) {
			return err
		}
		s.Log.Warn("not serving", "cause", err)
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
}

func (s *server) serveTerm(ctx context.Context) error {
	term, err := s.Store.Lead(ctx, s.Advertise, func(leader string) { s.setLeadership(nil, leader) })
	if err != nil {
		return err
	}
	defer term.Close()
	term = sealedTerm{term, s.seal}
	l, err := s.load(ctx, term)
	if err != nil {
		return err
	}
	if differences := l.state.View().Differences(s.Manifest); len(differences) > 0 && s.Seats == nil {
		s.Log.Warn("the manifest differs from the stored one, which is served; kiln apply changes that", "settings", strings.Join(differences, ","))
	}
	if l.state.View().Formed() {
		s.markFormed()
	}
	s.Log.Info("serving", "cluster", l.state.View().ClusterName(), "address", s.Listener.Addr().String(), "pin", s.State.Pin())
	s.setLeadership(l, "")
	return l.run(ctx, term, func(events []journal.Event, took time.Duration) {
		s.metrics.writes.Observe(took.Seconds())
		for _, e := range events {
			s.audit.record(auditEntry{Event: e.Kind, Node: e.Node, Detail: e.Detail})
			if e.Kind == election.EventFormed {
				s.markFormed()
			}
		}
	})
}

func (s *server) markFormed() {
	s.dropSeed(seedSnapshot)
	if s.formed {
		return
	}
	s.formed = true
	if err := s.State.MarkFormed(); err != nil {
		s.Log.Warn("could not note in the state folder that the cluster exists", "cause", err)
	}
}

func (s *server) load(ctx context.Context, term store.Term) (*ledger, error) {
	records, err := term.Load(ctx)
	if err != nil {
		return nil, err
	}
	if records, err = s.applySeed(ctx, term, records); err != nil {
		return nil, err
	}
	lost := fmt.Errorf("%w: the keys in %s have formed a cluster that the store knows nothing of, and serving could start a second one; put the store's data back, run kiln restore, or for a new cluster use a new state folder", errUnusable, s.State.Dir)
	if len(records) == 0 {
		if s.formed {
			return nil, lost
		}
		if records, err = s.firstRecords(); err != nil {
			return nil, fmt.Errorf("%w: %w", errUnusable, err)
		}
		if err := term.Write(ctx, records); err != nil {
			return nil, err
		}
	}
	state, err := formation.Load(s.Now(), records, s.Lease)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errUnusable, err)
	}
	if s.formed && !state.View().Formed() && !state.View().Restoring() {
		return nil, lost
	}
	if s.Seats != nil {
		state.Hosts().RunOn(s.Seats.ID())
	}
	v, err := parseVault(records[vaultRecord])
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errUnusable, err)
	}
	return newLedger(state, v, s.Now), nil
}

func (s *server) firstRecords() (map[string][]byte, error) {
	state, err := formation.New(s.Manifest, max(s.State.Generation(), 1), s.Lease)
	if err != nil {
		return nil, err
	}
	changes, err := state.Take()
	if err != nil {
		return nil, err
	}
	changes.Records[vaultRecord], err = newVault(s.Now())
	return changes.Records, err
}
