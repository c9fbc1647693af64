package kube

import (
	"net/http"
	"sync"
	"time"
)

// lastMoments is how long before its certificate ends a client looks for the next.
const lastMoments = 30 * time.Second

// Renewing is New for a configuration whose certificate is renewed from outside.
// The client calls load again when the one that it has is about to end.
func Renewing(load func() (Config, error)) (*Client, error) {
	r := &renewing{load: load}
	c, err := r.reload()
	if err != nil {
		return nil, err
	}
	return Over(c.server, r), nil
}

// renewing changes the whole transport, since the API server checks at each
// request the certificate with which the connection was made.
type renewing struct {
	load func() (Config, error)

	mu      sync.Mutex
	current *http.Client
	ends    time.Time
}

func (r *renewing) reload() (*Client, error) {
	config, err := r.load()
	if err != nil {
		return nil, err
	}
	c, err := New(config)
	if err != nil {
		return nil, err
	}
	if ends := config.Certificate.Leaf.NotAfter; !ends.Equal(r.ends) {
		if r.current != nil {
			r.current.CloseIdleConnections()
		}
		r.current, r.ends = c.http, ends
	}
	return c, nil
}

func (r *renewing) client() *http.Client {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Until(r.ends) < lastMoments {
		// The old certificate serves until it ends, and then the server's refusal shows.
		_, _ = r.reload()
	}
	return r.current
}

func (r *renewing) RoundTrip(request *http.Request) (*http.Response, error) {
	return r.client().Transport.RoundTrip(request)
}

func (r *renewing) CloseIdleConnections() { r.client().CloseIdleConnections() }
