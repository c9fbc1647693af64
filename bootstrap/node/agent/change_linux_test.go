package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"testing"

	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/protocol"
)

func TestAPartThatCannotBeUndoneIsVouchedForNoLonger(t *testing.T) {
	broken := errors.New("does not start")
	steps := []step{{part: protocol.PartKubelet, activate: func(context.Context, protocol.DesiredState) error { return broken }}}
	for _, had := range []protocol.Parts{nil, {protocol.PartKubelet: "old", protocol.PartClock: "old"}} {
		memory, _, err := openMemory(filepath.Join(t.TempDir(), "node.json"))
		succeeds(t, err)
		a, before := &agent{memory: memory}, maps.Clone(had)
		if err := a.undoSteps(t.Context(), steps, nil, protocol.DesiredState{Parts: had}); !errors.Is(err, broken) {
			t.Errorf("the undoing gives %v", err)
		}
		got := a.report.get().Parts
		if digest, ok := got[protocol.PartKubelet]; !ok || digest != "" || got[protocol.PartClock] != had[protocol.PartClock] || !maps.Equal(had, before) {
			t.Errorf("%v is now %v, and the node reports %v", before, had, got)
		}
	}
}

func TestCoreDNSRestartsOnceInATurn(t *testing.T) {
	for want, parts := range map[string]protocol.Parts{
		"[[kube-proxy] [corefile coredns]]": {protocol.PartKubeProxy: "a", protocol.PartCorefile: "a", protocol.PartCoreDNS: "a"},
		"[[kube-proxy] [coredns]]":          {protocol.PartKubeProxy: "a", protocol.PartCoreDNS: "a"},
		"[[kubeadm] [corefile]]":            {protocol.PartKubeadm: "a", protocol.PartCorefile: "a"},
		"[[coredns]]":                       {protocol.PartCoreDNS: "a"},
	} {
		if got := fmt.Sprint(together(change.Behind(nil, parts))); got != want {
			t.Errorf("the groups are %s, want %s", got, want)
		}
	}
}
