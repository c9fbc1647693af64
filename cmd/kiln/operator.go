package main

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/lab"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// operator is an operator's way to the rendezvous.
type operator struct {
	*client.Client
	manifest manifests.Manifest
	state    *keyring.Keyring
	urls     []string
	// lab is nil for a real cluster.
	lab *lab.Lab
}

// operator is the one place that decides which rendezvous a command talks to.
func (g *globals) operator(cmd *cobra.Command) (operator, error) {
	if l, err := lab.Find(g.stateDir()); err == nil {
		g.noteLab(cmd)
		return labOperator(l)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return operator{}, err
	}
	m, err := g.manifest()
	if err != nil {
		return operator{}, err
	}
	ring, err := keyring.Load(g.stateDir(), m)
	if err != nil {
		return operator{}, err
	}
	urls := m.Rendezvous.URLs
	if local := ring.LocalURL(); local != "" && !slices.Contains(urls, local) {
		urls = append([]string{local}, urls...)
	}
	return newOperator(m, ring, urls)
}

func newOperator(m manifests.Manifest, ring *keyring.Keyring, urls []string) (operator, error) {
	if len(urls) == 0 {
		return operator{}, manifests.Inputf("rendezvous.urls is empty and kiln serve has not run from %s; add the rendezvous' URL to the manifest", ring.Dir)
	}
	cert, err := ring.Operator(time.Now())
	if err != nil {
		return operator{}, err
	}
	c, err := client.New(urls, ring.Pin(), cert)
	return operator{Client: c, manifest: m, state: ring, urls: urls}, err
}

// asOperator makes the RunE of a command that talks to the rendezvous.
func (g *globals) asOperator(run func(cmd *cobra.Command, o operator, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		o, err := g.operator(cmd)
		if err != nil {
			return err
		}
		defer o.Close()
		renewOperator(cmd, o)
		err = run(cmd, o, args)
		switch {
		case protocol.CodeOf(err) == protocol.CodeInvalid:
			return manifests.Inputf("%w", err)
		case errors.Is(err, client.ErrUnreachable) && o.lab != nil:
			return fmt.Errorf("%w; kiln lab up starts the lab's rendezvous, and kiln lab down removes the lab", err)
		case errors.Is(err, client.ErrUnreachable):
			return fmt.Errorf("%w; check that kiln serve runs there", err)
		}
		return err
	}
}

// seconds converts a flag for the protocol.
func seconds(flag string, d time.Duration) (int64, error) {
	if d < 0 || d%time.Second != 0 {
		return 0, manifests.Inputf("--%s cannot be %s; give whole seconds or more, such as 90s or 24h", flag, d)
	}
	return int64(d / time.Second), nil
}
