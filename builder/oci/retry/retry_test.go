package retry

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func client() *Client {
	return &Client{HTTP: http.DefaultClient, Attempts: 3, Pause: time.Millisecond, Stall: 50 * time.Millisecond, GiveUp: errors.New}
}

func TestAfterInEitherForm(t *testing.T) {
	for text, want := range map[string]time.Duration{"7": 7 * time.Second, "Sun, 06 Nov 1994 08:49:37 GMT": 30 * time.Second, "86400": time.Minute, "soon": 0, "": 0} {
		if got := After(http.Header{"Retry-After": {text}, "Date": {"Sun, 06 Nov 1994 08:49:07 GMT"}}); got != want {
			t.Errorf("%q gives %s", text, got)
		}
	}
}

func TestWhatWasGivenUpIsNotRetriedAgain(t *testing.T) {
	c, attempts := client(), 0
	err := c.Do(t.Context(), func() error {
		return c.Do(t.Context(), func() error { attempts++; return Transient{Err: io.ErrUnexpectedEOF} })
	})
	if attempts != c.Attempts || err == nil {
		t.Errorf("%d attempts: %v", attempts, err)
	}
}

func TestAnInterruptEndsAPause(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if err := client().Do(ctx, func() error { return Transient{io.ErrUnexpectedEOF, time.Hour} }); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
}

func TestASilentServerIsLeft(t *testing.T) {
	done := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-done }))
	defer server.Close()
	defer close(done)
	// The body is more than the sockets hold.
	for _, size := range []int{0, 32 << 20} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPatch, server.URL, strings.NewReader(strings.Repeat("a", size)))
		if err != nil {
			t.Fatal(err)
		}
		resp, err := client().Send(req)
		if err == nil {
			_ = resp.Body.Close()
		}
		if !errors.As(err, new(Transient)) || !strings.Contains(err.Error(), "silent for 50ms") {
			t.Errorf("with a body of %d bytes: %v", size, err)
		}
	}
}

func TestOtherBytesThanThoseAskedForAreRefused(t *testing.T) {
	for code, sent := range map[int]string{http.StatusPartialContent: "bytes 0-3/4", http.StatusRequestedRangeNotSatisfiable: "bytes */4", http.StatusOK: ""} {
		_, err := client().Open(t.Context(), 5, func(http.Header) (*http.Response, error) {
			return &http.Response{StatusCode: code, Header: http.Header{"Content-Range": {sent}}, Body: io.NopCloser(strings.NewReader("four"))}, nil
		})
		if !errors.Is(err, ErrRange) {
			t.Errorf("%d: %v", code, err)
		}
	}
}
