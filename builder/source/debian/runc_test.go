package debian

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/test/must"
)

const nextSuite = "/debian/dists/forky/"

func TestOnlyRuncComesFromTheNextRelease(t *testing.T) {
	before, after := Request{Packages: []string{"runc"}}, Request{Packages: []string{"runc", "apparmor"}}
	for _, c := range []struct {
		name string
		next []string
		want string
	}{
		{"it fits", []string{"runc 1.3.6; Depends: libc6 (>= 1)", "libc6 2", "apparmor 2"}, "[apparmor 1 libc6 1 runc 1.3.6]"},
		{"it needs that release's libc", []string{"runc 1.5.0; Depends: libc6 (>= 2)", "libc6 2"}, "[apparmor 1 libc6 1 runc 1.1.15]"},
		{"the mirror lacks that release", nil, "[apparmor 1 libc6 1 runc 1.1.15]"},
	} {
		t.Run(c.name, func(t *testing.T) {
			a := newTestArchive(t, "runc 1.1.15; Depends: libc6", "libc6 1", "apparmor 1")
			earlier := must.Get(a.Resolve(t.Context(), nil, before))
			if c.next != nil {
				a.publish(nextSuite, c.next...)
			}
			if kept := must.Get(a.Resolve(t.Context(), earlier, before)); !slices.Equal(kept, earlier) {
				t.Errorf("a lock that lacks nothing became %v", kept)
			}
			for _, was := range [][]lock.Package{nil, earlier} {
				pins := must.Get(a.Resolve(t.Context(), was, after))
				if _, old := OldRunc(pins); fmt.Sprint(pins) != c.want || old != strings.Contains(c.want, "1.1.15") {
					t.Errorf("%v became %v (old: %t), want %s", was, pins, old, c.want)
				}
				must.Get(a.Unpack(t.Context(), pins))
			}
		})
	}
}

func TestAMirrorMayForbidTheNextRelease(t *testing.T) {
	a := newTestArchive(t, "runc 1.1.15")
	bucket := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, nextSuite) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		a.ServeHTTP(w, r)
	}))
	defer bucket.Close()
	a.Mirror.Main = bucket.URL + "/debian"
	if pins, err := a.Resolve(t.Context(), nil, Request{Packages: []string{"runc"}}); err != nil || fmt.Sprint(pins) != "[runc 1.1.15]" {
		t.Errorf("got %v, %v", pins, err)
	}
}

func TestACurrentRuncStaysPinned(t *testing.T) {
	a := newTestArchive(t, "runc 1.1.15", "jq")
	a.publish(nextSuite, "runc 1.3.6")
	pins := must.Get(a.Resolve(t.Context(), nil, Request{Packages: []string{"runc"}}))
	a.publish(nextSuite, "runc 1.4.0")
	more := Request{Packages: []string{"runc", "jq"}}
	if got := must.Get(a.Resolve(t.Context(), pins, more)); fmt.Sprint(got) != "[jq 1 runc 1.3.6]" || got[1].Listed == "" {
		t.Errorf("got %#v", got)
	}
	if got := must.Get(a.Update(t.Context(), pins, more)); fmt.Sprint(got) != "[jq 1 runc 1.4.0]" {
		t.Errorf("an update gave %v", got)
	}
	a.publish(nextSuite, "runc 1.5.0; Depends: libc7")
	if got := must.Get(a.Update(t.Context(), pins, more)); fmt.Sprint(got) != "[jq 1 runc 1.3.6]" {
		t.Errorf("an update to one that does not fit gave %v", got)
	}
	a.key, _ = newKey()
	a.publish(nextSuite, "runc 1.4.1")
	if _, err := a.Update(t.Context(), pins, more); err == nil || !strings.Contains(err.Error(), "signature") {
		t.Errorf("with another's signature: %v", err)
	}
}
