package addons

import (
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

// FuzzRecord removes an add-on whose record says anything. What is not the add-on's must stay.
func FuzzRecord(f *testing.F) {
	for _, name := range []string{"c", "others", "", "../configmaps/c", "c?x"} {
		f.Add(strings.Replace(format1Record, `"c"`, `"`+name+`"`, 1))
	}
	f.Add(`{"version":2}`)
	f.Add(`{"objects":[{},{"apiVersion":"/","kind":"/"}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		const at = "/api/v1/namespaces/ns/configmaps/"
		cluster := newFake(t)
		cluster.set(at+"c", core("ConfigMap", "c"))
		cluster.set(at+"others", core("ConfigMap", "others").Merge(body("{'metadata': {'labels': {%q: 'b'}}}", ownerLabel)))
		cluster.set(record{name: "a"}.path(), must.Get(convert[manifests.Object](configMap{Data: map[string]string{"record": text}})).
			Merge(body("{'metadata': {'labels': {%q: 'a'}}}", recordLabel)))
		err := cluster.applier("cp").Apply(t.Context(), protocol.Addons{})

		cluster.mu.Lock()
		defer cluster.mu.Unlock()
		if cluster.objects[at+"c"] == nil || cluster.objects[at+"others"] == nil {
			t.Errorf("it did %q", cluster.log)
		}
		if left := cluster.objects[record{name: "a"}.path()] != nil; left != (err != nil) {
			t.Errorf("the record is left: %t, after %v", left, err)
		}
	})
}
