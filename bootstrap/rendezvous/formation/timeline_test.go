package formation

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/must"
)

func TestTimelineKeepsTheBootAndTheLatest(t *testing.T) {
	f := start(t, "")
	w := f.enrolled("worker", "w1")
	boot := func(id string, phases ...protocol.Phase) {
		for _, phase := range phases {
			f.now = f.now.Add(time.Second)
			f.say(w, protocol.Report{Phase: phase, BootID: id})
		}
	}
	expect := func(want string) {
		t.Helper()
		f.restart()
		timeline := f.View().Timeline("w1")
		got := fmt.Sprint(timeline.Reboots, ":")
		for _, s := range timeline.Spans {
			got += fmt.Sprintf(" %s%s@%.0f", strings.TrimPrefix(fmt.Sprintf("%d...", s.Skipped), "0..."), s.Phase, s.Since.Sub(epoch).Seconds())
		}
		if got != want {
			t.Fatalf("got  %s\nwant %s", got, want)
		}
	}
	boot("a", "enrolled")
	expect("0: enrolled@0")
	boot("a", "preparing", "preparing", "joining", "starting", "ready")
	expect("0: enrolled@0 preparing@2 joining@4 starting@5 ready@6")

	boot("a", "ready")
	if records := must.Get(f.Take()).Records; len(records) > 0 {
		t.Errorf("a heartbeat wrote %d records", len(records))
	}
	for range 100 {
		boot("a", "not-ready", "ready")
	}
	expect("0: enrolled@0 preparing@2 joining@4 starting@5 ready@6 not-ready@8 ready@9 not-ready@10 192...ready@203 not-ready@204 ready@205 not-ready@206 ready@207")
	if size := len(must.Get(json.Marshal(f.roster.Named("w1").Past))); size > 450 {
		t.Errorf("the past takes %d bytes", size)
	}
	boot("b", "starting", "ready")
	expect("1: starting@208 ready@209")
}

func TestShapeCountsNamedNodesOnce(t *testing.T) {
	f := start(t, "roles: {control-plane: {count: 3}, worker: {count: 2}}\nnodes: {cp1: {role: control-plane}}")
	if got := f.View().Shape(); !maps.Equal(got.Roles, map[string]int{"control-plane": 3, "worker": 2}) || !got.StackedEtcd {
		t.Errorf("%+v", got)
	}
}
