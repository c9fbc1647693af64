package nodes

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
)

func TestADeletedNodeIsRegisteredAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var status control.Status
		var own control.Value[ownNode]
		var refusal control.Value[error]
		var restarts control.Value[int]
		go Reviver{Status: &status, Worker: Worker{own: &own}, Register: func(context.Context) error {
			if refusal.Get() == nil {
				restarts.Update(func(n *int) { *n++ })
			}
			return refusal.Get()
		}}.Run(t.Context())
		want := func(after time.Duration, times int, message string) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			var got string
			for _, p := range status.Report.Get().Problems {
				got = p.Message
			}
			if got != message || restarts.Get() != times {
				t.Errorf("after %d restarts it says %q, want %d and %q", restarts.Get(), got, times, message)
			}
		}
		want(time.Hour, 0, "")
		own.Set(ownNode{listed: true})
		want(registering/2, 0, "its Node was deleted")
		own.Set(ownNode{listed: true, exists: true})
		want(time.Hour, 0, "")

		refusal.Set(errors.New("revoked"))
		own.Set(ownNode{listed: true})
		want(time.Hour, 0, "its Node was deleted")
		refusal.Set(nil)
		want(time.Minute, 1, "its Node was deleted")
		own.Set(ownNode{listed: true, exists: true})
		want(time.Minute, 1, "its Node was deleted, and it has registered again")
		want(remembered, 1, "")
	})
}
