package download

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/kiln/kiln/builder/oci"
)

// tries is how often in a row a download may fail without getting further.
const tries = 5

var errTooLarge = errors.New("larger than expected")

// transfer is one download in progress.
type transfer struct {
	url         string
	open        Opener
	to          io.Writer
	have, limit int64
	// resume is only safe where a checksum will show that two halves do not fit.
	resume  bool
	restart func() error
	// asked is the pause that the server's last answer asked for.
	asked time.Duration
}

// transient marks a failure that another try may not meet.
type transient struct{ error }

func (e transient) Unwrap() error { return e.error }

func (c *Client) run(ctx context.Context, t *transfer) error {
	u, err := url.Parse(t.url)
	switch {
	case t.open != nil && c.Offline:
		return c.Refusal()
	case t.open != nil:
		return t.copyOpened(ctx)
	case err != nil || u.Scheme != "file" && u.Scheme != "http" && u.Scheme != "https":
		return errors.New("the URL must start with https://, http:// or file://")
	case u.Scheme == "file":
		return t.copyFile(u.Path)
	case c.Offline:
		return c.Refusal()
	}
	for failures, furthest := 0, t.have; ; {
		err := c.try(ctx, t)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if !errors.As(err, new(transient)) {
			return err
		}
		if failures++; t.resume && t.have > furthest {
			failures, furthest = 1, t.have
		}
		if failures == tries {
			return fmt.Errorf("%w (tried %d times)", err, tries)
		}
		select {
		case <-time.After(max(cmp.Or(c.Backoff, time.Second/2)<<(failures-1), t.asked)):
		case <-ctx.Done():
		}
	}
}

func (t *transfer) copyFile(name string) error {
	f, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNotFound
	}
	if err != nil {
		return err
	}
	defer f.Close()
	if err := t.rewind(); err != nil {
		return err
	}
	return t.copy(f, func() {})
}

func (t *transfer) copyOpened(ctx context.Context) error {
	r, err := t.open(t.have)
	if err != nil && t.have > 0 && ctx.Err() == nil && !errors.Is(err, oci.ErrUnavailable) {
		// What an earlier run left may be all of the file, or more.
		if err = t.rewind(); err == nil {
			r, err = t.open(0)
		}
	}
	if err != nil {
		return err
	}
	defer r.Close()
	return t.copy(r, func() {})
}

func (c *Client) try(ctx context.Context, t *transfer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := cmp.Or(c.Stall, time.Minute)
	watchdog := time.AfterFunc(stall, func() { cancel(fmt.Errorf("the server sent nothing for %v", stall)) })
	defer watchdog.Stop()

	req, err := http.NewRequestWithContext(ctx, http.MethodGet, t.url, nil)
	if err != nil {
		return err
	}
	req.Header.Set("User-Agent", "kiln")
	// Otherwise a server that labels a .gz file as gzip-encoded gets it unpacked on the way.
	req.Header.Set("Accept-Encoding", "identity")
	if t.resume && t.have > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", t.have))
	}
	resp, err := cmp.Or(c.HTTP, http.DefaultClient).Do(req)
	if err != nil {
		return classify(err)
	}
	defer resp.Body.Close()
	if err := t.accept(resp); err != nil {
		return err
	}
	return t.copy(resp.Body, func() { watchdog.Reset(stall) })
}

func classify(err error) error {
	// url.Error repeats the URL, with whatever secrets its query holds.
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%w; SSL_CERT_FILE names further CAs to trust", err)
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return fmt.Errorf("%w; behind a proxy, set HTTPS_PROXY and HTTP_PROXY", err)
	}
	return transient{err}
}

// accept readies the transfer for a response's body.
func (t *transfer) accept(resp *http.Response) error {
	t.asked = oci.RetryAfter(resp.Header)
	refusal := fmt.Errorf("the server answered %s", resp.Status)
	switch code := resp.StatusCode; {
	case code == http.StatusOK:
		return t.rewind()
	case code == http.StatusPartialContent && strings.HasPrefix(resp.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", t.have)):
		return nil
	case code == http.StatusPartialContent, code == http.StatusRequestedRangeNotSatisfiable:
		return cmp.Or[error](t.rewind(), transient{refusal})
	case code == http.StatusNotFound, code == http.StatusGone:
		return ErrNotFound
	case code >= 500, code == http.StatusTooManyRequests, code == http.StatusRequestTimeout:
		return transient{refusal}
	}
	return refusal
}

func (t *transfer) rewind() error {
	t.have = 0
	return t.restart()
}

// copy tells a failure to read, which is worth another try, from one to write.
func (t *transfer) copy(from io.Reader, alive func()) error {
	buf := make([]byte, 128<<10)
	for {
		n, readErr := from.Read(buf)
		alive()
		if t.have+int64(n) > t.limit {
			return fmt.Errorf("%w: the limit is %d bytes", errTooLarge, t.limit)
		}
		n, err := t.to.Write(buf[:n])
		t.have += int64(n)
		switch {
		case err != nil:
			return fmt.Errorf("%w; free some space or choose another folder with KILN_CACHE", err)
		case errors.Is(readErr, io.EOF):
			return nil
		case readErr != nil:
			return transient{fmt.Errorf("cut after %d bytes: %w", t.have, readErr)}
		}
	}
}
