//go:build cluster

package manual

import (
	"flag"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

var keep = flag.String("keep", "", "work in this `folder` and keep it, so that a scene can run on what an earlier run left")

func TestScenes(t *testing.T) {
	lines, work := readManual(t), *keep
	if work == "" {
		work = t.TempDir()
	}
	for _, s := range scenes {
		t.Run(s.name, func(t *testing.T) {
			if s.lab {
				need.Root(t)
				need.Tool(t, "runc")
			}
			for _, tool := range s.tools {
				need.Tool(t, tool)
			}
			sh := newShell(t, work, s)
			if s.lab {
				defer harness.At(t, sh.dir).Finish()
			}
			for _, step := range s.steps {
				play(t, s, sh, step, lines)
			}
		})
	}
}

// play goes on after a failure, so that one run shows every wrong line.
func play(t *testing.T, in scene, sh *shell, s step, lines []line) {
	if s.interrupt {
		sh.interrupt()
		return
	}
	found := s.find(t, lines)
	for i, l := range found {
		if in.builds && strings.Contains(l.text, "cache prune") {
			t.Fatalf("%q would prune this machine's cache; move it to a scene that does not build", l.text)
		}
		one, began := s, time.Now()
		if i < len(found)-1 {
			one.pattern = ""
		}
		if err := sh.run(one, l); err != nil {
			t.Error(err)
		} else if l.page != "" {
			t.Logf("%5.1f s  %s: %s", time.Since(began).Seconds(), l.page, l.text)
		}
	}
}
