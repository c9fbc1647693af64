package retry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

// Send makes one attempt, which ends if nothing moves for c.Stall. Its failures, and those of
// reading the answer, are Transient. A body is taken from GetBody, so req may have been sent before.
func (c *Client) Send(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	w := &watch{ctx: ctx, cancel: cancel, stall: c.Stall}
	w.timer = time.AfterFunc(w.stall, func() { cancel(fmt.Errorf("it was silent for %s", w.stall)) })
	out := req.Clone(ctx)
	out.Header.Set("User-Agent", "kiln")
	// Otherwise a server that labels a .gz file as gzip-encoded gets it unpacked on the way.
	out.Header.Set("Accept-Encoding", "identity")
	var err error
	if req.ContentLength > 0 {
		out.GetBody = func() (io.ReadCloser, error) {
			body, err := req.GetBody()
			return requestBody{body, w}, err
		}
		out.Body, err = out.GetBody()
	}
	var resp *http.Response
	if err == nil {
		resp, err = c.HTTP.Do(out)
	}
	if err != nil {
		defer w.end()
		return nil, w.broke(err)
	}
	w.timer.Stop()
	resp.Body = responseBody{resp.Body, w}
	return resp, nil
}

// watch ends a request on which nothing moves. Time spent by the other end of the copy does not count.
type watch struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	stall  time.Duration
	timer  *time.Timer
}

func (w *watch) end() {
	w.timer.Stop()
	w.cancel(nil)
}

func (w *watch) broke(err error) error {
	if cause := context.Cause(w.ctx); cause != nil {
		err = cause
	} else if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err // The URL may hold a password, or a storage service's signature.
	}
	if errors.Is(err, io.EOF) {
		err = errors.New("it closed the connection")
	}
	return Transient{Err: err}
}

type requestBody struct {
	io.ReadCloser
	*watch
}

func (b requestBody) Read(p []byte) (int, error) {
	b.timer.Stop()
	defer b.timer.Reset(b.stall)
	return b.ReadCloser.Read(p)
}

type responseBody struct {
	io.ReadCloser
	*watch
}

func (b responseBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.stall)
	defer b.timer.Stop()
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.broke(err)
	}
	return n, err
}

func (b responseBody) Close() error {
	defer b.end()
	return b.ReadCloser.Close()
}
