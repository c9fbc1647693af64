package addons

import (
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/must"
)

// These are as format 1 left them in clusters, and must never be changed here.
const (
	format1Record = `{"version":1,"revision":"0123456789abcdef","stage":"done","installed":true,"objects":[{"apiVersion":"v1","kind":"ConfigMap","namespace":"ns","name":"c"}]}`
	format1Labels = `{"kiln/addon":"a"}`
)

func TestARecordOfFormat1StillPrunes(t *testing.T) {
	f := newFake(t)
	f.set("/api/v1/namespaces/ns/configmaps/c", core("ConfigMap", "c").Merge(body("{'metadata': {'labels': %s}}", format1Labels)))
	f.set("/api/v1/namespaces/kube-system/configmaps/kiln-addon-a",
		body("{'metadata': {'name': 'kiln-addon-a', 'labels': {'kiln/addon-record': 'a'}}, 'data': {'record': %q}}", format1Record))
	if r := must.Get(readRecords(t.Context(), f.api))["a"]; !r.Installed || !r.holds(addon{revision: "0123456789abcdef"}) {
		t.Errorf("it reads as %+v", r)
	}
	f.try(protocol.Addons{}, "-c", "")
}
