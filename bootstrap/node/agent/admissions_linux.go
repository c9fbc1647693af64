package agent

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// admissions records who is admitted, and mints and deletes their tokens.
type admissions struct {
	status   *control.Status
	link     *link
	received desiredInput
	// recorded counts the passes.
	recorded *control.Value[int]

	do func(context.Context, protocol.Task) (protocol.TaskResult, error)
}

func (a admissions) jobs(o protocol.DesiredState) []control.Job {
	if len(o.Tasks) == 0 {
		return nil
	}
	return []control.Job{{ID: "admissions", Run: func(ctx context.Context) {
		done := map[string]protocol.TaskResult{}
		a.status.Keep(ctx, "admitting nodes", control.Resync, func(ctx context.Context) error {
			defer a.recorded.Update(func(n *int) { *n++ })
			return a.pass(ctx, done)
		}, a.received)
	}}}
}

// pass keeps in done the results of tasks that are still asked for. The desired state lags
// behind a settlement, and doing a task again would delete the token just handed out.
func (a admissions) pass(asked context.Context, done map[string]protocol.TaskResult) error {
	// The rendezvous must hear of a token that was minted, if only to have it deleted.
	ctx := context.WithoutCancel(asked)
	tasks := a.received.Get().Tasks
	maps.DeleteFunc(done, func(id string, _ protocol.TaskResult) bool {
		return !slices.ContainsFunc(tasks, func(c protocol.Task) bool { return c.ID == id })
	})
	var errs []error
	for _, task := range tasks {
		if _, ok := done[task.ID]; ok || asked.Err() != nil {
			continue
		}
		if result, err := a.do(ctx, task); err != nil {
			errs = append(errs, err)
		} else {
			done[task.ID] = result
		}
	}
	if len(done) > 0 {
		c, err := a.link.client()
		if err == nil {
			err = c.Settle(ctx, slices.Collect(maps.Values(done)))
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
