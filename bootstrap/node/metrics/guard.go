package metrics

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
)

const (
	// trust is how long a token that was allowed is not asked about again, as with the kubelet.
	trust = 5 * time.Minute
	// maxAsking keeps strangers from flooding the API server through a node.
	maxAsking = 8
)

// Guard asks the API server whether a caller may get a path. It asks with the caller's own
// token, so it needs no rights itself, and also works on a machine that is no Node.
type Guard struct {
	servers   func() []string
	transport http.RoundTripper
	asking    chan struct{}

	mu      sync.Mutex
	allowed map[[sha256.Size]byte]time.Time
}

// NewGuard takes the cluster's CA as PEM, and the API servers as HOST:PORT.
func NewGuard(ca string, servers func() []string) *Guard {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca))
	return &Guard{
		servers: servers, asking: make(chan struct{}, maxAsking), allowed: map[[sha256.Size]byte]time.Time{},
		transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, IdleConnTimeout: time.Minute},
	}
}

// Protect lets only allowed callers through.
func (g *Guard) Protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if code := g.judge(r); code != http.StatusOK {
			http.Error(w, http.StatusText(code)+": this takes the token of an account that may get "+r.URL.Path, code)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (g *Guard) judge(r *http.Request) int {
	header := r.Header.Get("Authorization")
	if token, ok := strings.CutPrefix(header, "Bearer "); !ok || token == "" {
		return http.StatusUnauthorized
	}
	key := sha256.Sum256([]byte(r.URL.Path + " " + header))
	g.mu.Lock()
	since := g.allowed[key]
	g.mu.Unlock()
	if time.Since(since) < trust {
		return http.StatusOK
	}
	select {
	case g.asking <- struct{}{}:
		defer func() { <-g.asking }()
	default:
		return http.StatusTooManyRequests
	}
	code := http.StatusServiceUnavailable
	for _, server := range g.servers() {
		if code = g.ask(r.Context(), server, header, r.URL.Path); code != http.StatusServiceUnavailable {
			break
		}
	}
	if code == http.StatusOK {
		g.mu.Lock()
		defer g.mu.Unlock()
		maps.DeleteFunc(g.allowed, func(_ [sha256.Size]byte, since time.Time) bool { return time.Since(since) >= trust })
		g.allowed[key] = time.Now()
	}
	return code
}

type review struct {
	Spec struct {
		Attributes struct {
			Path string `json:"path"`
			Verb string `json:"verb"`
		} `json:"nonResourceAttributes"`
	} `json:"spec"`
	Status struct {
		Allowed bool `json:"allowed"`
	} `json:"status"`
}

func (g *Guard) ask(ctx context.Context, server, authorization, path string) int {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	var question review
	question.Spec.Attributes.Path, question.Spec.Attributes.Verb = path, "get"
	api := kube.Over("https://"+server, signed{g.transport, authorization})
	answer, err := kube.Create(ctx, api, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", question)
	switch refusal, refused := errors.AsType[*kube.StatusError](err); {
	case refused && (refusal.Code == http.StatusUnauthorized || refusal.Code == http.StatusForbidden):
		return refusal.Code
	case err != nil:
		return http.StatusServiceUnavailable
	case !answer.Status.Allowed:
		return http.StatusForbidden
	}
	return http.StatusOK
}

type signed struct {
	http.RoundTripper
	authorization string
}

func (s signed) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", s.authorization)
	return s.RoundTripper.RoundTrip(r)
}
