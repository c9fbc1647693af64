package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/kiln/kiln/bootstrap/protocol"
)

// Page makes a link to the status page.
func (c *Client) Page(ctx context.Context, r protocol.PageRequest) (protocol.PageLink, error) {
	return call[protocol.PageLink](ctx, c, protocol.RoutePage, 0, r)
}

// Send returns the raw answer of the first member that can give one. The caller closes its body.
func (c *Client) Send(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	var failures error
	first := int(c.current.Load())
	for i := range c.urls {
		at := (first + i) % len(c.urls)
		request, err := http.NewRequestWithContext(ctx, method, c.urls[at]+path, bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		response, err := c.transport.RoundTrip(request)
		switch {
		case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
			// The next call is spared a member that hangs.
			c.current.Store(int64((at + 1) % len(c.urls)))
			return nil, fmt.Errorf("calling the rendezvous at %s: %w", c.urls[at], unreachable{err})
		case err != nil:
			failures = errors.Join(failures, fmt.Errorf("calling the rendezvous at %s: %w", c.urls[at], unreachable{err}))
		case response.StatusCode == http.StatusServiceUnavailable && i < len(c.urls)-1:
			_ = response.Body.Close()
		default:
			c.current.Store(int64(at))
			return response, nil
		}
	}
	return nil, failures
}
