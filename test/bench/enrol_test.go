//go:build bench && linux

package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptrace"
	"os"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/bootstrap/client"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

const cpuPerNode metric = "CPU ms a node"

// TestEnrol takes simulated workers, all at once, from no connection to a join token. Nothing is tried
// again, so one error fails it. The time includes the workers' side of TLS; CPU and memory are kiln serve's alone.
func TestEnrol(t *testing.T) {
	for i, name := range []string{"one member", "three members"} {
		members := 1 + 2*i
		t.Run(name, func(t *testing.T) {
			crowd := func(n int) side {
				return side{fmt.Sprint(n, " nodes"), func(t *testing.T) sample { return serve(t, members).admit(t, n) }}
			}
			got := interleave(t, crowd(500), crowd(5000))
			report(t, row{What: "5,000 nodes enrol at once, " + name, Metric: wall, Kiln: got[1], Must: 60, Aim: 20})
			report(t, row{What: "Peak memory of a member meanwhile, " + name, Metric: peak, Kiln: got[1], Must: 1024})
			report(t, row{What: "Cost of each of 5,000 nodes, " + name, Metric: cpuPerNode, Kiln: got[1], Beside: got[0], Ratio: true, Must: 1.25})
		})
	}
}

type rendezvous struct{ *harness.Rendezvous }

func serve(t *testing.T, members int) rendezvous {
	return rendezvous{harness.Serve(t, defaultManifest, members)}
}

// machine makes the key of the nth machine, and returns what enrols it. The members get equal shares.
func (r rendezvous) machine(t *testing.T, role string, n int) func(context.Context) (*client.Client, error) {
	enrol, err := r.Machine(role, protocol.Enrolment{Hostname: fmt.Sprint("node", n), Address: harness.Address(n)})
	harness.Must(t, err)
	return func(ctx context.Context) (*client.Client, error) {
		return enrol(ctx, r.Manifest.Rendezvous.URLs[n%len(r.Members):][:1])
	}
}

// found forms a cluster of one control plane, and returns what mints its tokens.
func (r rendezvous) found(t *testing.T) (mint func(context.Context) error) {
	c, err := r.machine(t, "control-plane", 0)(t.Context())
	harness.Must(t, err)
	t.Cleanup(c.Close)
	var o protocol.DesiredState
	for o.Step != protocol.StepInit {
		o, err = c.Poll(t.Context(), o.Revision)
		harness.Must(t, err)
	}
	harness.Must(t, c.Commit(t.Context(), protocol.Commit{Fence: o.Fence}))
	harness.Must(t, c.Report(t.Context(), protocol.Report{Phase: protocol.PhaseReady, Serving: true, Time: time.Now(), Address: harness.Address(0)}))
	return func(ctx context.Context) (err error) {
		for err == nil {
			if o, err = c.Poll(ctx, o.Revision); len(o.Tasks) == 0 {
				continue
			}
			results := make([]protocol.TaskResult, len(o.Tasks))
			for i, task := range o.Tasks {
				results[i] = protocol.TaskResult{ID: task.ID, Node: task.Admission.Name}
				if task.Attempt != 0 {
					results[i].Token = &protocol.Token{Value: fmt.Sprintf("%06s.0123456789secret", task.ID), Expires: time.Now().Add(10 * time.Minute)}
				}
			}
			err = c.Settle(ctx, results)
		}
		return err
	}
}

func (r rendezvous) admit(t *testing.T, n int) sample {
	mint := r.found(t)
	crowd := make([]func(context.Context) (*client.Client, error), n)
	for i := range crowd {
		crowd[i] = r.machine(t, "worker", i+1)
	}
	ctx, done := context.WithCancelCause(t.Context())
	defer done(nil)
	go func() { done(fmt.Errorf("the control plane: %w", mint(ctx))) }()

	before, _ := r.usage(t)
	stop := stopwatch(t)
	clients := make([]*client.Client, n)
	harness.Must(t, atOnce(ctx, n, func(ctx context.Context, i int) (err error) {
		if clients[i], err = crowd[i](ctx); err == nil {
			t.Cleanup(clients[i].Close)
		}
		return err
	}))
	harness.Must(t, atOnce(ctx, n, func(ctx context.Context, i int) error {
		err := clients[i].Report(ctx, protocol.Report{Phase: protocol.PhaseJoining, Attempt: 1, Time: time.Now()})
		for o := (protocol.DesiredState{}); err == nil && o.Token == nil; {
			o, err = clients[i].Poll(ctx, o.Revision)
		}
		return err
	}))
	s := stop()
	after, most := r.usage(t)
	s[cpu], s[cpuPerNode], s[peak] = after-before, (after-before)*1000/float64(n), most
	return s
}

// atOnce has n machines each dial, and shake hands only when all have. That is the hardest rush for the
// server, and it keeps a machine's dial from timing out behind the other machines' cryptography.
func atOnce(ctx context.Context, n int, call func(ctx context.Context, i int) error) error {
	var (
		group    errgroup.Group
		dialling sync.WaitGroup
	)
	dialling.Add(n)
	for i := range n {
		dialled := sync.OnceFunc(dialling.Done)
		group.Go(func() error {
			defer dialled()
			trace := &httptrace.ClientTrace{TLSHandshakeStart: func() { dialled(); dialling.Wait() }}
			return call(httptrace.WithClientTrace(ctx, trace), i)
		})
	}
	return errors.Join(group.Wait(), context.Cause(ctx))
}

// usage is the members' processor time together, and the largest peak among them.
func (r rendezvous) usage(t *testing.T) (seconds, mebibytes float64) {
	field := func(pid int, file, pattern string) float64 {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
		harness.Must(t, err)
		v, err := strconv.ParseFloat(string(regexp.MustCompile(pattern).FindSubmatch(text)[1]), 64)
		harness.Must(t, err)
		return v
	}
	for _, m := range r.Members {
		pid := m.Process.Pid
		seconds += (field(pid, "stat", `\)(?: \S+){11} (\d+)`) + field(pid, "stat", `\)(?: \S+){12} (\d+)`)) / 100
		mebibytes = max(mebibytes, field(pid, "status", `VmHWM:\s*(\d+)`)/1024)
	}
	return seconds, mebibytes
}
