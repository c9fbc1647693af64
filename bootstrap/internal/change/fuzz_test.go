package change

import (
	"encoding/json"
	"maps"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

var seeds = []string{
	`{}`,
	`{"name": "demo", "image": {"kubernetes": "1.37.2", "layers": ["nfs"]}, "roles": {"worker": {"count": 1, "kubelet": {"config": {"maxPods": 9, "a": null, "b": {}}}}}}`,
	`{"cluster": {"registries": {"*": {"password": {"env": "P"}}}, "proxy": {"https": "http://a"}, "apiServer": {"args": {"": ""}, "files": {"a": {"file": "a"}}}}}`,
	`{"cluster": {"kubeProxy": {"mode": "none", "config": {"env": [1]}}, "node": {"kubeadm": {"patches": {"p": {"target": "nothing"}}}}}, "nodes": {"a.b": {"role": "x"}}}`,
}

// FuzzManifests compares any two that an operator could send, unchecked.
func FuzzManifests(f *testing.F) {
	for i, seed := range seeds {
		f.Add([]byte(seed), []byte(seeds[(i+1)%len(seeds)]))
	}
	f.Fuzz(func(t *testing.T, oldText, nextText []byte) {
		var old, next manifests.Manifest
		if json.Unmarshal(oldText, &old) != nil || json.Unmarshal(nextText, &next) != nil {
			return
		}
		if same := append(Keys(next, next), ImageKeys(ImageDigests(next.Image), ImageDigests(next.Image))...); len(same) > 0 {
			t.Fatalf("it differs from itself in %v", same)
		}
		keys := Keys(old, next)
		if back := Keys(next, old); len(back) != len(keys) {
			t.Fatalf("one way %v differ, and the other way %v", keys, back)
		}
		Refusal(old.Cluster.Node, next.Cluster.Node)
		plane := manifests.Machine{Runs: []manifests.Duty{manifests.ControlPlane}, Settings: next.Cluster.Node}
		for _, parts := range []protocol.Parts{Digests(next, plane, true), SharedDigests(next, plane)} {
			if behind := Behind(nil, parts); len(behind) != len(parts) {
				t.Fatalf("of %v only %v would ever change", parts, behind)
			}
		}
	})
}

// FuzzHold gives a node any desired state. Outside its step, none may change what it has to restart for.
func FuzzHold(f *testing.F) {
	f.Add([]byte(`{"parts": {"kubelet": "a"}}`), []byte(`{"parts": {"kubelet": "b"}, "machine": {"kubelet": {"args": {"v": "9"}}}}`))
	f.Add([]byte(seeds[2]), []byte(`{"frozen": true, "parts": {}}`))
	f.Add([]byte(`{}`), []byte(seeds[2]))
	f.Fuzz(func(t *testing.T, runningText, wantedText []byte) {
		var running, wanted protocol.DesiredState
		if json.Unmarshal(runningText, &running) != nil || json.Unmarshal(wantedText, &wanted) != nil {
			return
		}
		before := digest(running)
		held := Hold(running, wanted)
		if len(Behind(running.Parts, wanted.Parts)) > 0 && (!maps.Equal(held.Parts, running.Parts) || digest(held.Machine.Kubelet) != digest(running.Machine.Kubelet)) {
			t.Fatalf("it acts on %+v", held)
		}
		if digest(running) != before {
			t.Fatal("the running desired state was written to")
		}
	})
}
