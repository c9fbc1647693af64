package rendezvous

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"github.com/opencontainers/go-digest"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/formation"
)

const (
	// imageFolder, in the member's state, holds an image file's blobs under their digests.
	imageFolder = "image"
	maxOffer    = 80 * protocol.MaxImageBlobs
	maxImagePut = maxBody + protocol.MaxImageBlob*4/3
)

// inFlight bounds how many requests of a route a member has in hand, and so its memory.
var inFlight = map[string]int{protocol.RouteImageGet: 16, protocol.RouteImagePut: 4}

// throttle makes a route's other requests wait. Strangers take no slot.
func (s *server) throttle(r route, serve http.HandlerFunc) http.HandlerFunc {
	slots := make(chan struct{}, inFlight[r.path])
	if cap(slots) == 0 {
		return serve
	}
	return func(w http.ResponseWriter, request *http.Request) {
		if _, err := s.identify(request, r.group); err == nil {
			select {
			case slots <- struct{}{}:
				defer func() { <-slots }()
			case <-request.Context().Done():
				return
			}
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(protocol.PollWait + readTimeout))
		}
		serve(w, request)
	}
}

func (c *call) imagePath(name string) (string, error) {
	d := digest.Digest(name)
	if d.Validate() != nil || d.Algorithm() != digest.SHA256 {
		return "", protocol.Invalidf("%.80q is no SHA-256 digest", name)
	}
	return filepath.Join(c.State.Dir, imageFolder, d.Encoded()), nil
}

func (c operatorCall) imageOffer(offer protocol.ImageOffer) (missing protocol.ImageOffer, err error) {
	if err := c.checkCaller(); err != nil {
		return missing, err
	}
	offered := map[string]bool{}
	for _, name := range offer.Digests {
		path, err := c.imagePath(name)
		if err != nil {
			return missing, err
		}
		if _, err := os.Stat(path); err != nil {
			missing.Digests = append(missing.Digests, name)
		}
		offered[filepath.Base(path)] = true
	}
	dir := filepath.Join(c.State.Dir, imageFolder)
	if len(offered) == 0 {
		return missing, os.RemoveAll(dir)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return missing, err
	}
	files, err := os.ReadDir(dir)
	for _, f := range files {
		if !offered[f.Name()] {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, f.Name())))
		}
	}
	return missing, err
}

func (c operatorCall) imagePut(blob protocol.ImageBlob) (protocol.Empty, error) {
	path, err := c.imagePath(blob.Digest)
	if err = cmp.Or(err, c.checkCaller()); err != nil {
		return protocol.Empty{}, err
	}
	if digest.FromBytes(blob.Data).String() != blob.Digest {
		return protocol.Empty{}, protocol.Invalidf("the blob does not match its digest")
	}
	if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
		err = renameio.WriteFile(path, blob.Data, 0o600, renameio.WithTempDir(filepath.Dir(path)))
	}
	if errors.Is(err, syscall.ENOSPC) {
		err = protocol.Refusef("the rendezvous' disk has no room for the image; make room there, or upgrade from a registry")
	}
	return protocol.Empty{}, err
}

// bare is an answer that is sent as it is, and closed.
type bare struct{ *os.File }

func (c nodeCall) imageGet(blob protocol.ImageBlob) (bare, error) {
	path, err := c.imagePath(blob.Digest)
	if err == nil {
		err = c.do(func(s *formation.State, now time.Time) error { return s.Hear(now, c.key) })
	}
	if err != nil {
		return bare{}, err
	}
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = protocol.Errorf(protocol.CodeRetry, "the rendezvous lacks part of the image file; run kiln upgrade again, which sends it")
	}
	return bare{f}, err
}

func (b bare) send(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = io.Copy(w, b.File) // What is cut short does not match its digest.
}
