package kube

import (
	"slices"
	"strings"
	"testing"
)

func FuzzWatchEvents(f *testing.F) {
	f.Add(`{"type":"ADDED","object":{"metadata":{"name":"b"}}}{"type":"ADDED","object":{"metadata":{"name":"a"},"status":{"conditions":[{"type":"Ready"}]}}}`)
	f.Add(`{"type":"DELETED","object":{"metadata":{"name":"a"}}} {"type":"MODIFIED","object":null}`)
	f.Add(`{"type":"ERROR","object":{"code":410}}`)
	f.Fuzz(func(t *testing.T, events string) {
		w := watcher[Node]{on: whole(func(all []Node) {
			var keys []string
			for _, n := range all {
				_, _ = n.Ready(), n.InternalIP()
				keys = append(keys, key(n))
			}
			if !slices.IsSorted(keys) || len(slices.Compact(keys)) != len(all) {
				t.Errorf("out of order, or repeated: %q", keys)
			}
		}, nil)}
		if err := w.read(strings.NewReader(events)); err != nil && err.Error() == "" {
			t.Error("an error with no text")
		}
	})
}
