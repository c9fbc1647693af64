//go:build vm

package hosted

import (
	"os"
	"testing"

	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/must"
)

func TestFormInAVM(t *testing.T) {
	c := cluster{harness.New(t, header+"image: {layers: [rendezvous]}\nrendezvous: {hosted: true}\nroles: {control-plane: {count: 1}, worker: {count: 0}}\n"), t}
	c.Up("--driver", "vm", "--hold", "control-plane-1")
	c.Run("lab", "start", "control-plane-1")
	c.says(0, "1 of 1 machines Ready", "up", "--timeout", "1h")
	c.awaitWhole(1, "control-plane-1")
}

func TestTheLayerIsSmall(t *testing.T) {
	size := func(image string) int64 {
		p := harness.New(t, header+image)
		p.Run("build", "--format", "qcow2")
		return must.Get(os.Stat(p.Path("out", "hosted.qcow2"))).Size()
	}
	added := size("image: {layers: [rendezvous]}\n") - size("")
	if t.Logf("the layer adds %.1f MiB to the qcow2", float64(added)/(1<<20)); added < 1<<20 || added > 15<<20 {
		t.Error("want more than 1, and at most 15")
	}
}
