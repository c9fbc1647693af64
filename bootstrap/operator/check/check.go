// Package check proves that a cluster works, from outside, through its API.
package check

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// Cluster is what to check.
type Cluster struct {
	API      *kube.Client
	Manifest manifests.Manifest
	// Status asks the rendezvous, which alone knows of machines that are not
	// Nodes, and judges the health of all. It is nil to do without.
	Status func(context.Context) (protocol.Status, error)
}

// Result is the outcome of one check.
type Result struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
	// Detail is what was seen, or why the check failed.
	Detail string `json:"detail"`
}

// Report holds the results, in a fixed order.
type Report struct {
	OK     bool     `json:"ok"`
	Checks []Result `json:"checks"`
}

// step looks once, and says what it saw.
type step struct {
	name string
	look func(context.Context) (string, error)
}

// Run repeats each check until it passes or the time is up. They run side by
// side, so one that fails takes no time from the others. Cleaning up has a
// short time of its own, even when the context has ended.
func Run(ctx context.Context, c Cluster, timeout time.Duration) Report {
	checking, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var verdict []step
	if c.Status != nil {
		verdict = []step{{"health", c.health}}
	}
	results := []Result{step{"api", c.api}.until(checking)}
	if !results[0].OK {
		// The rendezvous needs no API, and may know the cause.
		for _, s := range verdict {
			results = append(results, s.once(ctx))
		}
		return Report{Checks: results}
	}

	p := &probes{Cluster: c, life: timeout}
	steps := []step{{"nodes", c.nodes}, {"etcd", c.etcd}, {"system-pods", c.systemPods}, {podCheck, p.podToPod}, {dnsCheck, p.service}, {policyCheck, p.policy}}
	steps = append(steps, verdict...)
	results = append(results, make([]Result, len(steps))...)
	var wg sync.WaitGroup
	for i, s := range steps {
		wg.Go(func() { results[1+i] = s.until(checking) })
	}
	wg.Wait()

	cleaning, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(timeout/4, 15*time.Second))
	defer cancel()
	if left := (step{"clean-up", p.remove}).until(cleaning); !left.OK {
		results = append(results, left)
	}
	return Report{OK: !slices.ContainsFunc(results, func(r Result) bool { return !r.OK }), Checks: results}
}

func (s step) once(ctx context.Context) Result {
	seen, err := s.look(ctx)
	if err != nil {
		return Result{s.name, false, err.Error()}
	}
	return Result{s.name, true, seen}
}

func (s step) until(ctx context.Context) Result {
	var why error
	// The pauses grow, so as not to add to the load of a slow API server.
	pauses := &backoff.ExponentialBackOff{InitialInterval: 500 * time.Millisecond, Multiplier: 1.2, MaxInterval: 5 * time.Second}
	seen, err := backoff.Retry(ctx, func() (string, error) {
		seen, err := s.look(ctx)
		// A look that the deadline cut short says less than the one before.
		if why == nil || ctx.Err() == nil {
			why = err
		}
		return seen, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0))
	if err != nil {
		return Result{s.name, false, why.Error()}
	}
	return Result{s.name, true, seen}
}
