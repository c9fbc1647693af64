package component

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/gobuild"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/need"
)

// Kubernetes' module never arrives here, so crictl's failure is heard only if the two run side by side.
func TestAFailureStopsTheOtherComponentsAndIsTheOneReported(t *testing.T) {
	need.Tool(t, "go")
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/k8s.io/kubernetes/") {
			<-r.Context().Done()
		}
		http.NotFound(w, r)
	}))
	defer proxy.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	s := resolver(t, "")
	s.Go = sync.OnceValues(func() (*gobuild.Tool, error) {
		return gobuild.Find(ctx, gobuild.Host{Environ: append(os.Environ(), "GOPROXY="+proxy.URL, "GOSUMDB=off", "GONOPROXY=none", "GOMODCACHE="+t.TempDir())})
	})
	_, _, err := s.ObtainAll(ctx, fromGo, nil, "amd64")
	says(t, err, "crictl v1.37.0", "no such version")
	if !errors.Is(err, manifests.ErrInput) || ctx.Err() != nil {
		t.Errorf("got %v, and the wait for Kubernetes ended with %v", err, ctx.Err())
	}
}

var fromGo = []Want{{Name: Kubernetes, Version: "1.37.2", Source: lock.SourceGo}, {Name: Crictl, Version: "1.37.0", Source: lock.SourceGo}}

func TestWithoutGoTheFirstComponentIsNamed(t *testing.T) {
	for range 20 {
		_, _, err := resolver(t, "").ObtainAll(t.Context(), fromGo, nil, "amd64")
		says(t, err, "kubernetes 1.37.2 needs Go")
	}
}

func TestProgressNamesEachComponentAtWork(t *testing.T) {
	var said string
	c := sharedProgress{note: func(text string) { said = text }, notes: map[string]string{}}
	c.say(Kubernetes, "waiting")
	c.say(Crictl, "waiting")
	c.say(Etcd, "waiting too")
	c.say(Crictl, "")
	if want := "etcd: waiting too; kubernetes: waiting"; said != want {
		t.Errorf("got %q, want %q", said, want)
	}
}
