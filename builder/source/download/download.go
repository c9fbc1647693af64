// Package download fetches files over HTTP, or from file: URLs, into the cache.
package download

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/oci/retry"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/builder/source/meter"
	"github.com/kiln/kiln/layers/tree"
)

// maxSize bounds a download whose size nobody has stated.
const maxSize = 8 << 30

// Errors that callers can give a better remedy for.
var (
	ErrNotFound = errors.New("not found")
	ErrOffline  = errors.New("not in the cache, and --offline forbids downloading it")
	ErrChecksum = errors.New("wrong checksum")
	// ErrForbidden is also how an object store says that it has no such file.
	ErrForbidden = errors.New("the server answered 403 Forbidden")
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
	// Task hears of each file that is not in the cache.
	Task meter.Watcher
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
	progress := &counter{total: f.Size}
	resume := func(offset int64) (io.ReadCloser, error) {
		return c.retrying().Open(ctx, offset, func(h http.Header) (*http.Response, error) {
			resp, err := c.get(ctx, f.URL, h)
			if err == nil && resp.StatusCode == http.StatusOK {
				progress.total = cmp.Or(f.Size, max(resp.ContentLength, 0))
			}
			return resp, err
		})
	}
	return c.fetchCounted(ctx, f, progress, func(offset int64) (io.ReadCloser, error) { return c.open(f.URL, offset, resume) })
}

// Opener reads a file from an offset to its end, and does its own retrying.
type Opener func(offset int64) (io.ReadCloser, error)

// FetchWith is Fetch through open, which must obey Offline. The URL only names the file in errors.
func (c *Client) FetchWith(ctx context.Context, f File, open Opener) (tree.Content, error) {
	return c.fetchCounted(ctx, f, &counter{total: f.Size}, open)
}

func (c *Client) fetchCounted(ctx context.Context, f File, progress *counter, open Opener) (tree.Content, error) {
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
	count, end := c.Task.Start(meter.Task{Title: "Downloading " + path.Base(Redact(f.URL)), Minor: true})
	open = progress.watch(open, count)
	content, resumed, err := c.fetch(f, open, c.Cache.Partial(key))
	if resumed && errors.Is(err, ErrChecksum) || errors.Is(err, retry.ErrRange) {
		// The fault may lie in the part that an earlier run left.
		content, _, err = c.fetch(f, open, c.Cache.Partial(key))
	}
	end(err)
	return content, describe(f.URL, err)
}

func (c *Client) fetch(f File, open Opener, partial string) (content tree.Content, resumed bool, err error) {
	file, err := os.OpenFile(partial, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return content, false, err
	}
	defer file.Close()
	had, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return content, false, err
	}
	resumed = had > 0
	have, err := receive(file, had, cmp.Or(f.Size, maxSize), open)
	if err != nil && have > 0 && !errors.Is(err, errTooLarge) && !errors.Is(err, retry.ErrRange) {
		return content, resumed, err
	}
	defer os.Remove(partial)
	if f.Size > 0 && errors.Is(err, errTooLarge) {
		err = fmt.Errorf("%w: expected %s, but got more than its %d bytes", ErrChecksum, f.SHA256, f.Size)
	}
	if err != nil {
		return content, resumed, err
	}
	content, err = c.Cache.PutChecked(io.NewSectionReader(file, 0, have), func(got lock.Digest) error {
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
	once := func(int64) (io.ReadCloser, error) {
		resp, err := c.get(ctx, url, http.Header{})
		if err != nil {
			return nil, err
		}
		return resp.Body, nil
	}
	// With no checksum to show that two halves fit, each attempt starts over.
	err := c.retrying().Do(ctx, func() error {
		b.Reset()
		_, err := receive(&b, 0, limit, func(int64) (io.ReadCloser, error) { return c.open(url, 0, once) })
		return err
	})
	if err != nil {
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
