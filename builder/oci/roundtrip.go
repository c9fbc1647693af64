package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"
)

// roundTrip marks the network's failures as passing, and not those of the body's source.
func (r *Repository) roundTrip(ctx context.Context, req request, authorization string) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	w := &watch{ctx: ctx, cancel: cancel, stall: r.access.Retry.Stall}
	w.timer = time.AfterFunc(w.stall, func() { cancel(fmt.Errorf("it was silent for %s", w.stall)) })
	out, err := http.NewRequestWithContext(ctx, req.method, req.target, nil)
	var failure atomic.Pointer[error]
	if err == nil && req.size > 0 {
		// With it, net/http follows 307 and 308.
		out.GetBody = func() (io.ReadCloser, error) {
			w.timer.Stop()
			defer w.timer.Reset(w.stall)
			body, err := req.body()
			if err != nil {
				failure.Store(&err)
				return nil, err
			}
			return &requestBody{body, w, &failure}, nil
		}
		out.ContentLength = req.size
		out.Body, err = out.GetBody()
	}
	if err != nil {
		w.end()
		return nil, err
	}
	maps.Copy(out.Header, req.header)
	out.Header.Set("User-Agent", "kiln")
	if authorization != "" {
		out.Header.Set("Authorization", authorization)
	}
	resp, err := r.client.Do(out)
	if err != nil {
		defer w.end()
		if cause := failure.Load(); cause != nil {
			return nil, *cause
		}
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
		err = failed.Err // The URL may hold a storage service's signature.
	}
	if errors.Is(err, errInward) {
		return err
	}
	if errors.Is(err, io.EOF) {
		err = errors.New("it closed the connection")
	}
	return passing{error: err}
}

type requestBody struct {
	io.ReadCloser
	*watch
	failure *atomic.Pointer[error]
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.timer.Stop()
	defer b.timer.Reset(b.stall)
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		b.failure.Store(&err)
	}
	return n, err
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
