package addons

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

// fake is enough of an API server to see what is done in which order. test/settings has the real one.
type fake struct {
	*testing.T
	api *kube.Client
	now time.Time

	mu      sync.Mutex
	objects map[string]manifests.Object
	// log holds "+NAME" for each apply and "-NAME" for each deletion, but for records.
	log     []string
	version int
}

var fakeKinds = map[string][]resource{
	"/api/v1":        {{"configmaps", "ConfigMap", true}, {"namespaces", "Namespace", false}, {"persistentvolumes", "PersistentVolume", false}},
	"/apis/batch/v1": {{"jobs/status", "Job", true}, {"jobs", "Job", true}},
	"/apis/x.io/v1":  {{"things", "Thing", false}},
}

func newFake(t *testing.T) *fake {
	f := &fake{T: t, now: time.Unix(1e9, 0), objects: map[string]manifests.Object{}}
	server := httptest.NewTLSServer(f)
	t.Cleanup(server.Close)
	f.api = must.Get(kube.New(kube.Config{Server: server.URL, CA: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})}))
	return f
}

func body(format string, args ...any) (o manifests.Object) {
	if err := json.Unmarshal(fmt.Appendf(nil, strings.ReplaceAll(format, "'", `"`), args...), &o); err != nil {
		panic(err)
	}
	return o
}

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	at, answer := r.URL.Path, json.NewEncoder(w)
	var sent manifests.Object
	_ = json.Unmarshal(must.Get(io.ReadAll(r.Body)), &sent)
	note := func(sign string) {
		if !strings.Contains(at, recordPrefix) && r.Header.Get("Content-Type") != "application/merge-patch+json" {
			f.log = append(f.log, sign+path.Base(at))
		}
	}
	switch {
	case fakeKinds[at] != nil:
		_ = answer.Encode(map[string][]resource{"resources": fakeKinds[at]})
	case at == recordsPath:
		var items []manifests.Object
		for name, o := range f.objects {
			if strings.Contains(name, recordPrefix) {
				items = append(items, o)
			}
		}
		_ = answer.Encode(map[string][]manifests.Object{"items": items})
	case r.Method == http.MethodDelete:
		delete(f.objects, at)
		note("-")
	case r.Method == http.MethodGet && f.objects[at] == nil:
		w.WriteHeader(http.StatusNotFound)
	case r.Method == http.MethodGet:
		_ = answer.Encode(f.objects[at])
	case strings.HasSuffix(at, "/invalid"):
		w.WriteHeader(http.StatusUnprocessableEntity)
	default:
		switch r.Method {
		case http.MethodPost:
			at += "/" + must.Get(convert[header](sent)).Name
		case http.MethodPatch:
			sent = f.objects[at].Merge(sent)
			note("+")
		}
		f.version++
		f.objects[at] = sent.Merge(body("{'metadata': {'resourceVersion': %q, 'creationTimestamp': %q}}", strconv.Itoa(f.version), f.now.Format(time.RFC3339)))
		_ = answer.Encode(f.objects[at])
	}
}

func (f *fake) set(at string, over manifests.Object) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.objects[at] = f.objects[at].Merge(over)
}

func (f *fake) applier(node string) *Applier {
	return NewApplier(f.api, node, osimage.Contents{}, func() time.Time { return f.now })
}

func wanting(all map[string]manifests.AddonObjects) protocol.Addons {
	wanted := protocol.Addons{On: map[string]manifests.Addon{}, Objects: all}
	for name, objects := range all {
		objects.Namespace = "ns"
		wanted.On[name], all[name] = manifests.Addon{}, objects
	}
	return wanted
}

// try applies as a control plane that remembers nothing, and checks what it did and how it ended.
func (f *fake) try(wanted protocol.Addons, did, failure string) {
	f.Helper()
	err := f.applier("cp").Apply(f.Context(), wanted)
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(f.log, strings.Fields(did)) || (err == nil) != (failure == "") || err != nil && !strings.Contains(err.Error(), failure) {
		f.Fatalf("did %q and ended with %v; want %q and %q", f.log, err, did, failure)
	}
	f.log = nil
}
