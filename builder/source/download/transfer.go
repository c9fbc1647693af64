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
	"time"

	"github.com/kiln/kiln/builder/oci/retry"
	"github.com/kiln/kiln/builder/source/meter"
)

// tries is how often in a row a download may fail without getting further.
const tries = 5

var errTooLarge = errors.New("larger than expected")

func (c *Client) retrying() *retry.Client {
	return &retry.Client{
		HTTP: cmp.Or(c.HTTP, http.DefaultClient), Attempts: tries, Pause: cmp.Or(c.Backoff, time.Second/2), Stall: cmp.Or(c.Stall, time.Minute),
		GiveUp: func(failure string) error { return fmt.Errorf("%s (tried %d times)", failure, tries) },
	}
}

// open reads a file: URL from an offset, and leaves any other to remote.
func (c *Client) open(address string, offset int64, remote Opener) (io.ReadCloser, error) {
	u, err := url.Parse(address)
	switch {
	case err != nil || u.Scheme != "file" && u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New("the URL must start with https://, http:// or file://")
	case u.Scheme != "file" && c.Offline:
		return nil, c.Refusal()
	case u.Scheme != "file":
		return remote(offset)
	case offset > 0:
		return nil, retry.ErrRange // Starting over costs nothing.
	}
	f, err := os.Open(u.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotFound
	}
	return f, err
}

// get is a retry.Get.
func (c *Client) get(ctx context.Context, address string, header http.Header) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	req.Header = header
	resp, err := c.retrying().Send(req)
	if invalid, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return nil, fmt.Errorf("%w; SSL_CERT_FILE names further CAs to trust", invalid)
	} else if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return nil, fmt.Errorf("%w; behind a proxy, set HTTPS_PROXY and HTTP_PROXY", dns)
	} else if err != nil {
		return nil, err
	}
	err = fmt.Errorf("the server answered %s", resp.Status)
	switch code := resp.StatusCode; {
	case code == http.StatusOK, header.Get("Range") != "" && (code == http.StatusPartialContent || code == http.StatusRequestedRangeNotSatisfiable):
		return resp, nil
	case code == http.StatusNotFound, code == http.StatusGone:
		err = ErrNotFound
	case code == http.StatusForbidden:
		err = ErrForbidden
	case retry.Busy(code):
		err = retry.Transient{Err: err, After: retry.After(resp.Header)}
	}
	_ = resp.Body.Close()
	return nil, err
}

// receive appends to the first bytes of a file, which it has already, and returns how many it has then.
func receive(to io.Writer, have, limit int64, open Opener) (int64, error) {
	from, err := open(have)
	if err != nil {
		return have, err
	}
	defer from.Close()
	n, err := io.Copy(to, io.LimitReader(from, limit-have+1))
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Op == "write" {
		err = fmt.Errorf("%w; free some space or choose another folder with KILN_CACHE", err)
	} else if have+n > limit {
		err = fmt.Errorf("%w: the limit is %d bytes", errTooLarge, limit)
	}
	return have + n, err
}

// counter reports the bytes of one download as they are read.
type counter struct {
	io.ReadCloser
	done, total int64
	count       func(meter.Count)
}

func (c *counter) watch(open Opener, count func(meter.Count)) Opener {
	return func(offset int64) (_ io.ReadCloser, err error) {
		c.done, c.count = offset, count
		if c.ReadCloser, err = open(offset); err != nil {
			return nil, err
		}
		return c, nil
	}
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.done += int64(n)
	c.count(meter.Count{Done: c.done, Total: c.total, Unit: meter.Bytes})
	return n, err
}
