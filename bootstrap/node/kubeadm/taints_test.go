package kubeadm

import (
	"slices"
	"strings"
	"testing"
)

func TestWithTaints(t *testing.T) {
	env := `ARGS="--a=1 --register-with-taints=old:NoSchedule --b=2"`
	for _, c := range []struct{ taints, want string }{
		{"old:NoSchedule", "--a=1 --register-with-taints=old:NoSchedule --b=2"},
		{"x=1:NoSchedule y:NoExecute", "--register-with-taints=x=1:NoSchedule,y:NoExecute --a=1 --b=2"},
		{"", "--a=1 --b=2"},
	} {
		env = withTaints(env, strings.Fields(c.taints))
		if got := strings.Fields(strings.Split(env, `"`)[1]); !slices.Equal(got, strings.Fields(c.want)) {
			t.Errorf("with %q it is %s", c.taints, env)
		}
	}
}
