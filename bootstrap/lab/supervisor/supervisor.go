// Package supervisor is the detached process that owns a lab's network,
// machines and rendezvous, and the way that commands talk to it.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/bootstrap/internal/balancer"
	"github.com/kiln/kiln/bootstrap/lab"
)

type supervisor struct {
	driver lab.Driver
	// kiln is the program whose serve command is the rendezvous.
	kiln string
	api  *balancer.Balancer

	// mu serializes requests.
	mu     sync.Mutex
	lab    *lab.Lab
	units  map[string]*unit
	island []string
	doors  []netip.AddrPort
}

// Run supervises a lab until the context ends or its folder is deleted, and
// then powers everything off. It starts no machine until it is asked to.
func Run(ctx context.Context, l *lab.Lab, kiln string, newDriver func() (lab.Driver, error)) (err error) {
	claim, err := claim(l)
	if err != nil {
		return err
	}
	defer claim.Close()
	driver, err := newDriver()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, driver.Close()) }()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	own := *l
	s := &supervisor{driver: driver, kiln: kiln, lab: &own, units: map[string]*unit{}}
	if err := s.forward(ctx, group); err != nil {
		return err
	}
	control, err := listen(l)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { control.Close() })
	group.Go(func() error { return watchFolder(ctx, claim) })
	group.Go(func() error {
		for {
			conn, err := control.Accept()
			if ctx.Err() != nil {
				return nil
			} else if err != nil {
				return err
			}
			go s.answer(ctx, conn)
		}
	})
	err = group.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(err, s.each(s.lab.Names(), (*unit).stop))
}

func listen(l *lab.Lab) (control *net.UnixListener, err error) {
	if err := os.Remove(l.Path(socketFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	err = atSocket(l, func(path string) error {
		if control, err = net.ListenUnix("unix", &net.UnixAddr{Name: path}); err == nil {
			// By then the short name leads somewhere else.
			control.SetUnlinkOnClose(false)
		}
		return err
	})
	return control, err
}

// watchFolder ends a lab that no command could find any more.
func watchFolder(ctx context.Context, claim *os.File) error {
	held, err := claim.Stat()
	if err != nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
		if named, err := os.Stat(claim.Name()); errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(held, named) {
			return fmt.Errorf("%s was moved or deleted", claim.Name())
		}
	}
}
