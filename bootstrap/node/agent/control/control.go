// Package control is what the agent's controllers run on: values that can be
// watched, loops that retry, and the status in which their failures show.
package control

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Controller keeps one thing as it should be. Its fields are all that it reads, writes and acts on.
type Controller interface {
	// Run returns when the context ends, or when there will never be more to do.
	Run(context.Context)
}

// Step is a controller that those after it in a List wait for.
type Step func(context.Context)

// Run does the step.
func (s Step) Run(ctx context.Context) { s(ctx) }

// Step is Until as a Step.
func (s *Status) Step(task string, do func(context.Context) error) Step {
	return func(ctx context.Context) { _ = s.Until(ctx, task, do) }
}

// When is a Step that waits until an input is true.
func When(in Input[bool]) Step {
	return func(ctx context.Context) { _, _ = in.Await(ctx, func(b bool) bool { return b }) }
}

// List is controllers in the order in which they start.
type List []Controller

// Run returns once all have started, or the context has ended.
func (l List) Run(ctx context.Context) {
	for _, c := range l {
		if ctx.Err() != nil {
			return
		}
		if step, ok := c.(Step); ok {
			step(ctx)
		} else {
			go c.Run(ctx)
		}
	}
}

// Job is work that an input asks for.
type Job struct {
	// ID is the same for as long as the work is.
	ID  string
	Run func(context.Context)
}

// Jobs runs each job once for as long as the input asks for it, and then ends its
// context. No job starts before those that were withdrawn have returned.
func Jobs[T any](ctx context.Context, in Input[T], asked func(T) []Job) {
	running := map[string]func(){}
	Repeat(ctx, func() (time.Duration, error) {
		jobs := asked(in.Get())
		var withdrawn sync.WaitGroup
		for id, stop := range running {
			if !has(jobs, id) {
				withdrawn.Go(stop)
				delete(running, id)
			}
		}
		withdrawn.Wait()
		// That may have taken a while, and the input have changed again.
		still := asked(in.Get())
		for _, j := range jobs {
			if running[j.ID] == nil && ctx.Err() == nil && has(still, j.ID) {
				running[j.ID] = start(ctx, j)
			}
		}
		return Resync, nil
	}, in)
}

func start(ctx context.Context, j Job) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var done sync.WaitGroup
	done.Go(func() { j.Run(ctx) })
	return func() {
		cancel()
		done.Wait()
	}
}

func has(jobs []Job, id string) bool {
	return slices.ContainsFunc(jobs, func(j Job) bool { return j.ID == id })
}
