package harness

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

// Offline is the environment for cosign or skopeo: an empty home, and a proxy that
// fails the test. They use it for every host but loopback.
func Offline(t *testing.T) []string {
	trap := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("a tool asked for %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(trap.Close)
	return []string{
		"HOME=" + t.TempDir(), "HTTPS_PROXY=" + trap.URL, "HTTP_PROXY=" + trap.URL, "NO_PROXY=", "no_proxy=",
		// As root, skopeo would keep its cache in /var/lib and not in HOME.
		"_CONTAINERS_ROOTLESS_UID=1000",
	}
}
