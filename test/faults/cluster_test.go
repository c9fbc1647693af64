//go:build cluster

package faults

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

const (
	// lease is short, since many scenarios wait for one to run out.
	lease    = 12 * time.Second
	patience = 6 * time.Minute
	// tries is how often a scenario may miss a moment that lasts under a second.
	tries = 4

	threePlanes = "apiVersion: kiln/v1\nname: faults\nroles: {control-plane: {count: 3}, worker: {count: 1}}\n"
)

var planes = []string{"control-plane-1", "control-plane-2", "control-plane-3"}

type cluster struct {
	*harness.Project
	t *testing.T
	// frozen has the URLs of members that hang. To wait for one would miss the moment that a scenario is after.
	frozen map[string]bool
}

func example(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(harness.Source(t, "manifests", "examples", name+".yaml"))
	harness.Must(t, err)
	// Projects of one name share their images.
	return strings.Replace(string(text), "\nname: "+name, "\nname: faults", 1)
}

// boot returns as soon as the machines are on.
func boot(t *testing.T, manifest string, flags ...string) cluster {
	t.Helper()
	c := project(t, manifest)
	c.boot(flags...)
	return c
}

func (c cluster) boot(flags ...string) {
	c.t.Helper()
	c.Up(append(flags, "--no-wait", "--lease", lease.String())...)
}

// in returns the cluster as a subtest uses it.
func (c cluster) in(t *testing.T) cluster { return cluster{c.For(t), t, c.frozen} }

// do is kiln lab VERB, without the time that a process takes to start.
func (c cluster) do(verb supervisor.Verb, names ...string) []supervisor.State {
	c.t.Helper()
	states, err := supervisor.Do(c.t.Context(), c.Lab(), supervisor.Request{Verb: verb, Names: names})
	harness.Must(c.t, err)
	if verb != supervisor.List {
		c.t.Log(time.Now().Format(time.TimeOnly), verb, names)
	}
	return states
}

// await returns at the first status that satisfies reached.
func (c cluster) await(what string, reached func(protocol.Status) bool) protocol.Status {
	c.t.Helper()
	st, err := c.Lab().Keyring()
	harness.Must(c.t, err)
	cert, err := st.Operator(time.Now())
	harness.Must(c.t, err)
	rendezvous, err := client.New(slices.DeleteFunc(c.Lab().URLs(), func(url string) bool { return c.frozen[url] }), st.Pin(), cert)
	harness.Must(c.t, err)
	defer rendezvous.Close()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	var last protocol.Status
	for ctx.Err() == nil {
		var status protocol.Status
		if status, err = rendezvous.Status(ctx, last.Revision); err != nil {
			time.Sleep(100 * time.Millisecond)
		} else if last = status; reached(status) {
			return status
		}
	}
	c.t.Fatalf("waited %s for %s (%v); the status is %+v", patience, what, err, last)
	return last
}

// awaitNode returns the first node that matches.
func (c cluster) awaitNode(what string, match func(protocol.NodeStatus) bool) protocol.NodeStatus {
	c.t.Helper()
	s := c.await(what, func(s protocol.Status) bool { return slices.ContainsFunc(s.Nodes, match) })
	return s.Nodes[slices.IndexFunc(s.Nodes, match)]
}

func (c cluster) awaitFounder() string {
	c.t.Helper()
	return c.await("a commit", func(s protocol.Status) bool { return s.Founder != "" }).Founder
}

// awaitGone returns once the rendezvous has given up on a node.
func (c cluster) awaitGone(name string) {
	c.t.Helper()
	c.await(name+" to count as silent", func(s protocol.Status) bool {
		return !slices.ContainsFunc(s.Nodes, func(n protocol.NodeStatus) bool { return n.Name == name && !n.Silent })
	})
}

// replace boots a control plane in place of one that is gone.
func (c cluster) replace(flags ...string) string {
	c.t.Helper()
	return strings.TrimSpace(c.Run(append([]string{"lab", "add", "--role", "control-plane", "--no-wait"}, flags...)...))
}

// ready waits for all machines that are on, and returns their names.
func (c cluster) ready() (on []string) {
	c.t.Helper()
	flags := []string{"--timeout", patience.String()}
	for _, s := range c.do(supervisor.List) {
		if s.Power == supervisor.Off {
			flags = append(flags, "--hold", s.Name)
		} else {
			on = append(on, s.Name)
		}
	}
	c.Up(flags...)
	return on
}
