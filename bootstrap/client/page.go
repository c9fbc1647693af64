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
	urls := order(c)
	for i, at := range urls {
		request, err := http.NewRequestWithContext(ctx, method, at+path, bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		response, err := c.transport.RoundTrip(request)
		switch {
		case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
			// The next call is spared a member that hangs.
			c.last.Store(urls[(i+1)%len(urls)])
			return nil, fmt.Errorf("calling the rendezvous at %s: %w", at, unreachable{err})
		case err != nil:
			failures = errors.Join(failures, fmt.Errorf("calling the rendezvous at %s: %w", at, unreachable{err}))
		case response.StatusCode == http.StatusServiceUnavailable && i < len(urls)-1:
			_ = response.Body.Close()
		default:
			c.last.Store(at)
			return response, nil
		}
	}
	return nil, failures
}
