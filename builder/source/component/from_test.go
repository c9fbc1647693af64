package component

import (
	"context"
	"reflect"
	"testing"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/test/must"
)

func TestItsInputsMakeAComponentAgain(t *testing.T) {
	site := newSite(t)
	site.publish("amd64")
	near, far, carried := resolver(t, site.url), resolver(t, site.url), map[lock.Digest]tree.Content{}
	far.Download.Offline = true
	far.Download.From = func(_ context.Context, d lock.Digest) (tree.Content, error) {
		if content, ok := carried[d]; ok {
			return content, nil
		}
		return tree.Content{}, download.ErrNotFound
	}
	for _, w := range must.Get(Wants(upstreamImage, nil)) {
		made, pin, err := near.Obtain(t.Context(), w, lock.Component{}, "amd64")
		must.Get(0, err)
		for _, content := range made.Inputs() {
			carried[content.SHA256] = content
		}
		again, same, err := far.Obtain(t.Context(), w, pin, "amd64")
		if err != nil || !reflect.DeepEqual(pin, same) || len(again.Programs) != len(made.Programs) {
			t.Errorf("%s: %v, %+v", w.Name, err, same)
		}
		if w.Name == Etcd {
			_, _, err = far.Obtain(t.Context(), w, pin, "arm64")
			says(t, err, "connected machine")
			delete(pin.Programs["amd64"], "etcd")
			_, _, err = far.Obtain(t.Context(), w, pin, "amd64")
			says(t, err, "the lock names no program etcd")
		}
	}
}
