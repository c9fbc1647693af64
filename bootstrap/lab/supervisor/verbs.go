package supervisor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/kiln/kiln/bootstrap/lab"
)

// unit is a node or a member of the rendezvous, across its restarts.
type unit struct {
	name string

	// mu is for the machine's own end. All else happens under the supervisor's lock.
	mu      sync.Mutex
	machine lab.Machine
	state   State
}

func (s *supervisor) do(ctx context.Context, r Request) ([]State, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil {
		return nil, errors.New("the lab is shutting down")
	}
	if err := s.lab.Reload(); err != nil {
		return nil, err
	}
	names, err := s.lab.Resolve(r.Names)
	if err != nil {
		return nil, err
	}
	start := func(u *unit) error { return s.start(ctx, u) }
	switch r.Verb {
	case List:
	case Start:
		s.api.SetBackends(ctx, apiServers(s.lab))
		if err = s.openDoors(ctx); err == nil {
			err = s.each(names, start)
		}
	case Stop:
		err = s.each(names, (*unit).stop)
	case Reboot:
		if err = s.each(names, (*unit).stop); err == nil {
			err = s.each(names, start)
		}
	case Pause:
		err = s.each(names, func(u *unit) error { return u.setPower(Paused, lab.Machine.Pause) })
	case Resume:
		err = s.each(names, func(u *unit) error { return u.setPower(On, lab.Machine.Resume) })
	case Type:
		err = s.each(names, func(u *unit) error { return u.typeKeys(r.Keys) })
	case Partition:
		err = s.partition(names)
	default:
		err = fmt.Errorf("the lab was started by a Kiln that cannot %s; run kiln lab down and up", r.Verb)
	}
	var states []State
	for _, name := range s.lab.Names() {
		_, state := s.unit(name).look()
		state.Partitioned = slices.Contains(s.island, name)
		states = append(states, state)
	}
	return states, err
}

func (s *supervisor) unit(name string) *unit {
	if s.units[name] == nil {
		s.units[name] = &unit{name: name, state: State{Name: name, Power: Off}}
	}
	return s.units[name]
}

// each acts on all the names at once.
func (s *supervisor) each(names []string, act func(*unit) error) error {
	errs := make([]error, len(names))
	var wg sync.WaitGroup
	for i, name := range names {
		u := s.unit(name)
		wg.Go(func() {
			if err := act(u); err != nil {
				errs[i] = fmt.Errorf("%s: %w", name, err)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func (s *supervisor) partition(names []string) error {
	var island []netip.Addr
	for _, name := range names {
		node, ok := s.lab.Node(name)
		if !ok {
			return fmt.Errorf("%s is not on the nodes' network; pause it instead", name)
		}
		island = append(island, node.Address)
	}
	s.island = names
	return s.driver.Partition(island)
}

func (s *supervisor) start(ctx context.Context, u *unit) error {
	if machine, _ := u.look(); machine != nil {
		return nil
	}
	console, err := os.OpenFile(s.lab.ConsolePath(u.name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	started := time.Now()
	machine, err := s.powerOn(ctx, u.name, console)
	if err != nil {
		return errors.Join(err, console.Close())
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.machine, u.state = machine, State{Name: u.name, Power: On, Started: started}
	go func() {
		u.ended(machine, machine.Wait())
		console.Close()
	}()
	return nil
}

func (s *supervisor) powerOn(ctx context.Context, name string, console *os.File) (lab.Machine, error) {
	node, ok := s.lab.Node(name)
	if !ok {
		return startMember(s.kiln, s.lab, name, console)
	}
	spec, err := s.lab.Spec(node)
	if err != nil {
		return nil, err
	}
	spec.Console = console
	return s.driver.Start(ctx, spec)
}

// look returns no machine for a unit that is off.
func (u *unit) look() (lab.Machine, State) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.machine, u.state
}

func (u *unit) ended(machine lab.Machine, why error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.machine != machine {
		return
	}
	u.machine, u.state.Power = nil, Off
	if why != nil {
		u.state.Error = why.Error()
	}
}

func (u *unit) stop() error {
	machine, _ := u.look()
	if machine == nil {
		return nil
	}
	if err := machine.PowerOff(); err != nil {
		return err
	}
	u.ended(machine, nil)
	return nil
}

var errOff = errors.New("it is off; kiln lab start powers it on")

func (u *unit) setPower(to Power, change func(lab.Machine) error) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch u.state.Power {
	case Off:
		return errOff
	case to:
		return nil
	}
	if err := change(u.machine); err != nil {
		return err
	}
	u.state.Power = to
	return nil
}

// typeKeys does not wait for long: a console that nobody reads fills up, and
// every other request would wait behind this one.
func (u *unit) typeKeys(keys []byte) error {
	machine, _ := u.look()
	if machine == nil {
		return errOff
	}
	typed := make(chan error, 1)
	go func() {
		_, err := machine.Write(keys)
		typed <- err
	}()
	select {
	case err := <-typed:
		return err
	case <-time.After(2 * time.Second):
		return errors.New("its console takes no more input")
	}
}
