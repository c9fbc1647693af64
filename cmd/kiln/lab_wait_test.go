package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kiln/kiln/bootstrap/lab/supervisor"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/cmd/kiln/internal/display"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

// replayLabUp plays what kiln status --watch --json printed while a lab booted, less the fields that do not count here.
func replayLabUp(t *testing.T, verbose bool) string {
	var log strings.Builder
	synctest.Test(t, func(*testing.T) {
		show, done := watchNodes(display.New(&log, verbose))
		defer done()
		var last time.Time
		for line := range strings.Lines(string(must.Get(os.ReadFile("testdata/lab-up.jsonl")))) {
			var status protocol.Status
			if must.Do(json.Unmarshal([]byte(line), &status)); !last.IsZero() {
				time.Sleep(status.Time.Sub(last))
			}
			last = status.Time
			var nodes []supervisor.NodeProgress
			for _, name := range []string{"control-plane-1", "worker-1", "worker-2"} {
				nodes = append(nodes, supervisor.ProgressOf(supervisor.State{Name: name, Power: supervisor.On}, status, manifests.PluginBuiltin))
			}
			show(nodes)
		}
	})
	return log.String()
}

func TestPipedLabUpPrintsOnlyWhatMatters(t *testing.T) {
	const want = `
    0s  control-plane-1  booting
    0s  worker-1         booting
    0s  worker-2         booting
   10s  control-plane-1  running kubeadm init
   18s  worker-1         joining the cluster
   18s  worker-2         joining the cluster
   19s  control-plane-1  Ready
   22s  worker-1         Ready
   22s  worker-2         Ready
`
	if got := replayLabUp(t, false); got != want[1:] {
		t.Errorf("got\n%s", got)
	}
	if got := replayLabUp(t, true); !strings.Contains(got, "running kubeadm init: control-plane-check") || !strings.Contains(got, "importing images") {
		t.Errorf("--verbose lacks the details:\n%s", got)
	}
}
