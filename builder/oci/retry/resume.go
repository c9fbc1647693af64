package retry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// ErrRange is returned if a server cannot give the rest of a file, which may be shorter than was thought.
var ErrRange = errors.New("the server cannot resume the download")

// Get makes one attempt with these headers. Any status but 200, 206 and 416 is its error.
type Get func(http.Header) (*http.Response, error)

// Open reads a file from an offset to its end, over as many connections as it takes.
// Only a checksum can show that the parts fit, so the caller must have one.
func (c *Client) Open(ctx context.Context, offset int64, get Get) (io.ReadCloser, error) {
	d := &download{ctx: ctx, client: c, get: get, at: offset}
	if err := c.Do(ctx, d.connect); err != nil {
		return nil, err
	}
	return d, nil
}

type download struct {
	ctx    context.Context
	client *Client
	get    Get
	at     int64
	body   io.ReadCloser
}

func (d *download) connect() error {
	header := http.Header{}
	if d.at > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-", d.at))
	}
	resp, err := d.get(header)
	if err != nil {
		return err
	}
	if resp.StatusCode == http.StatusOK {
		if _, err = io.CopyN(io.Discard, resp.Body, d.at); errors.Is(err, io.EOF) {
			err = ErrRange
		}
	} else if !strings.HasPrefix(resp.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", d.at)) {
		err = ErrRange
	}
	if err != nil {
		_ = resp.Body.Close()
		return err
	}
	d.body = resp.Body
	return nil
}

func (d *download) Read(p []byte) (n int, err error) {
	err = d.client.Do(d.ctx, func() (err error) {
		if d.body == nil {
			if err := d.connect(); err != nil {
				return err
			}
		}
		n, err = d.body.Read(p)
		d.at += int64(n)
		if _, broke := errors.AsType[Transient](err); broke {
			_ = d.Close()
			err = Transient{Err: fmt.Errorf("cut after %d bytes: %w", d.at, err)}
		}
		if n > 0 {
			return nil
		}
		return err
	})
	return n, err
}

func (d *download) Close() (err error) {
	if d.body != nil {
		err, d.body = d.body.Close(), nil
	}
	return err
}
