package formation

import (
	"testing"
	"time"
)

func TestAPollDoesNotFreshenReadiness(t *testing.T) {
	f := start(t, "")
	plane, reported := f.form("cp1")[0], f.now
	f.pass(5*time.Second, plane)
	if n := f.View().Status().Nodes[0]; !n.Ready || !n.Seen.Equal(reported) {
		t.Errorf("it last said that it was ready at %s: %+v", reported, n)
	}
}
