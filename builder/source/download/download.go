// Package download fetches files over HTTP, or from file: URLs, into the cache.
package download

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
)

// maxSize bounds a download whose size nobody has stated.
const maxSize = 8 << 30

// Errors that callers can give a better remedy for.
var (
	ErrNotFound = errors.New("not found")
	ErrOffline  = errors.New("not in the cache, and --offline forbids downloading it")
	ErrChecksum = errors.New("wrong checksum")
)

// Client downloads. Only Cache is required.
type Client struct {
	Cache *cache.Cache
	// Offline refuses whatever would use the network.
	Offline bool
	// From, if set, gives files by their digest, in place of any server. Set Offline with it.
	From BlobSource
	// HTTP defaults to http.DefaultClient, which obeys HTTPS_PROXY, HTTP_PROXY and NO_PROXY.
	HTTP *http.Client
	// Backoff is the first pause between tries, half a second by default. It doubles.
	Backoff time.Duration
	// Stall is how long a server may send nothing, a minute by default.
	Stall time.Duration
}

// File is something to download whose digest is known.
type File struct {
	URL    string
	SHA256 lock.Digest
	// Size may be zero for unknown.
	Size int64
}

// Fetch returns the file from the cache, downloading it first if need be. A
// download that is cut, or whose process is killed, resumes where it stopped.
func (c *Client) Fetch(ctx context.Context, f File) (tree.Content, error) {
	return c.FetchWith(ctx, f, nil)
}

// Opener reads a file from an offset to its end, and does its own retrying.
type Opener func(offset int64) (io.ReadCloser, error)

// FetchWith is Fetch through open, if that is not nil. The URL then only names the file in errors.
func (c *Client) FetchWith(ctx context.Context, f File, open Opener) (tree.Content, error) {
	cached := func() (tree.Content, bool) {
		content, ok := c.Cache.Get(f.SHA256)
		return content, ok && (f.Size == 0 || content.Size == f.Size)
	}
	if content, ok := cached(); ok {
		return content, nil
	}
	key := "download " + f.SHA256.Hex()
	unlock, err := c.Cache.Lock(ctx, key)
	if err != nil {
		return tree.Content{}, err
	}
	defer unlock()
	if content, ok := cached(); ok {
		return content, nil
	}
	if c.From != nil {
		if content, err := c.From(ctx, f.SHA256); err == nil || !strings.HasPrefix(f.URL, "file:") {
			return content, err
		}
	}
	content, resumed, err := c.fetch(ctx, f, open, c.Cache.Partial(key))
	if resumed && errors.Is(err, ErrChecksum) {
		// The fault may lie in the part that an earlier run left.
		content, _, err = c.fetch(ctx, f, open, c.Cache.Partial(key))
	}
	return content, describe(f.URL, err)
}

func (c *Client) fetch(ctx context.Context, f File, open Opener, partial string) (content tree.Content, resumed bool, err error) {
	file, err := os.OpenFile(partial, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return content, false, err
	}
	defer file.Close()
	t := transfer{url: f.URL, open: open, to: file, limit: maxSize, resume: true, restart: func() error { return file.Truncate(0) }}
	if f.Size > 0 {
		t.limit = f.Size
	}
	if t.have, err = file.Seek(0, io.SeekEnd); err != nil {
		return content, false, err
	}
	resumed = t.have > 0
	err = c.run(ctx, &t)
	if err != nil && t.have > 0 && !errors.Is(err, errTooLarge) {
		return content, resumed, err
	}
	defer os.Remove(partial)
	if f.Size > 0 && errors.Is(err, errTooLarge) {
		err = fmt.Errorf("%w: expected %s, but got more than its %d bytes", ErrChecksum, f.SHA256, f.Size)
	}
	if err != nil {
		return content, resumed, err
	}
	content, err = c.Cache.PutChecked(io.NewSectionReader(file, 0, t.have), func(got lock.Digest) error {
		if got != f.SHA256 {
			return fmt.Errorf("%w: expected %s, got %s", ErrChecksum, f.SHA256, got)
		}
		return nil
	})
	return content, resumed, err
}

// Read downloads a small file whose digest is not known, such as a signed index.
func (c *Client) Read(ctx context.Context, url string, limit int64) ([]byte, error) {
	var b bytes.Buffer
	restart := func() error { b.Reset(); return nil }
	if err := c.run(ctx, &transfer{url: url, to: &b, limit: limit, restart: restart}); err != nil {
		return nil, describe(url, err)
	}
	return b.Bytes(), nil
}

func describe(address string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("downloading %s: %w", Redact(address), err)
}

// Redact returns a URL without the parts that may hold a password or token.
func Redact(address string) string {
	u, err := url.Parse(address)
	// Without its scheme, user:password@host reads as a scheme and a path.
	if err != nil || u.Host == "" && u.Scheme != "file" && strings.Contains(address, "@") {
		return "a malformed URL"
	}
	u.User, u.RawQuery = nil, ""
	return u.String()
}
