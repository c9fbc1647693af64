// Package inquiry answers operators' questions about the machine. It needs no kubelet, containerd or API server.
package inquiry

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// Answerer is the controller.
type Answerer struct {
	Desired control.Input[protocol.DesiredState]
	Kinds   map[protocol.QuestionKind]func(context.Context, protocol.Question) (protocol.Answer, error)
	// HideUserData is for text that others will read. The rendezvous hides all that it knows, but not what user-data once held.
	HideUserData func(text string, o protocol.DesiredState) string
	Send         func(context.Context, protocol.Answer) error
}

// Run implements control.Controller.
func (a Answerer) Run(ctx context.Context) {
	control.Jobs(ctx, a.Desired, func(o protocol.DesiredState) (jobs []control.Job) {
		for _, q := range o.Questions {
			jobs = append(jobs, control.Job{ID: q.ID, Run: func(ctx context.Context) {
				answer := a.answer(ctx, q)
				if answer.ID = q.ID; q.Public {
					answer.Text = a.HideUserData(answer.Text, o)
				}
				for ctx.Err() == nil && protocol.CodeOf(a.Send(ctx, answer)) == protocol.CodeRetry {
					control.Sleep(ctx, time.Second)
				}
			}})
		}
		return jobs
	})
}

func (a Answerer) answer(ctx context.Context, q protocol.Question) protocol.Answer {
	ctx, cancel := context.WithTimeoutCause(ctx, protocol.AnswerWait*5/6, fmt.Errorf("the machine is too slow to answer in %s", protocol.AnswerWait))
	defer cancel()
	var answer protocol.Answer
	err := q.Check()
	if ask := a.Kinds[q.Kind]; ask == nil {
		err = fmt.Errorf("its image's Kiln does not know the question %q", q.Kind)
	} else if err == nil {
		answer, err = ask(ctx, q)
	}
	if err != nil {
		return protocol.Answer{Error: err.Error()}
	}
	answer.Text = strings.ToValidUTF8(answer.Text, "?")
	return answer
}
