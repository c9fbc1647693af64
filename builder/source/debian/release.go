package debian

import (
	"bytes"
	"context"
	"crypto"
	"embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/source/download"
)

const maxRelease = 16 << 20

//go:embed keys/*.asc
var archiveKeys embed.FS

// release is what a suite's signed InRelease file says.
type release struct {
	date   time.Time
	byHash bool
	files  map[string]download.File
}

// release fetches and checks a suite's InRelease. Offline, the last one that
// passed stands in, and is checked again.
func (a *Archive) release(ctx context.Context, s suite) (release, error) {
	key := "debian release " + s.archive + " " + s.name
	signed, err := a.Download.Read(ctx, s.folder()+"InRelease", maxRelease)
	if errors.Is(err, download.ErrOffline) {
		if last, ok := a.Download.Cache.Recall(key); ok {
			signed, err = last, nil
		}
	}
	if err != nil {
		return release{}, fmt.Errorf("%w (%s)", err, s.hint)
	}
	r, err := s.verify(signed, a.Now)
	if err != nil {
		return release{}, fmt.Errorf("%sInRelease: %w", download.Redact(s.folder()), err)
	}
	return r, a.Download.Cache.Remember(key, signed)
}

func (s suite) verify(signed []byte, now time.Time) (release, error) {
	block, _ := clearsign.Decode(signed)
	if block == nil {
		return release{}, errors.New("the file has no signature; is this an apt archive, and is no proxy answering in its place?")
	}
	// A day's grace, so that a clock that is a little behind accepts a fresh signature.
	config := &packet.Config{Time: func() time.Time { return now.Add(24 * time.Hour) }}
	signature, _, err := openpgp.VerifyDetachedSignature(s.keys, bytes.NewReader(block.Bytes), block.ArmoredSignature.Body, config)
	if err != nil {
		return release{}, fmt.Errorf("the signature is not a valid one by %s: %w", s.signer, err)
	}
	if slices.Contains([]crypto.Hash{crypto.MD5, crypto.SHA1, crypto.RIPEMD160}, signature.Hash) {
		return release{}, fmt.Errorf("the signature uses %s, which is too weak to trust", signature.Hash)
	}
	for p := range paragraphs(string(block.Plaintext)) {
		return s.parseRelease(p, now)
	}
	return release{}, errors.New("the signed text is empty")
}

func (s suite) parseRelease(p paragraph, now time.Time) (release, error) {
	// All of Debian's suites share their keys, so a mirror could pass one off as another.
	if s.exact && p.get("Codename") != s.name {
		return release{}, fmt.Errorf("it describes the suite %q, not %q", p.get("Codename"), s.name)
	}
	if text := p.get("Valid-Until"); text != "" && !s.allowExpired {
		until, err := parseDate(text)
		if err != nil {
			return release{}, err
		}
		if now.After(until) {
			return release{}, fmt.Errorf("it expired on %s, so it may hide security updates; check this machine's clock, use a current mirror, "+
				"or set KILN_DEBIAN_ALLOW_EXPIRED=1 for one that is frozen on purpose", until.UTC().Format(time.DateOnly))
		}
	}
	r := release{byHash: p.get("Acquire-By-Hash") == "yes", files: map[string]download.File{}}
	r.date, _ = parseDate(p.get("Date"))
	for line := range strings.Lines(p.get("SHA256")) {
		words := strings.Fields(line)
		if len(words) != 3 {
			return release{}, fmt.Errorf("malformed line %.100q", line)
		}
		sum, sumErr := lock.ParseDigest(words[0])
		size, sizeErr := strconv.ParseInt(words[1], 10, 64)
		if err := errors.Join(sumErr, sizeErr); err != nil {
			return release{}, err
		}
		r.files[words[2]] = download.File{SHA256: sum, Size: size}
	}
	return r, nil
}

func parseDate(text string) (time.Time, error) {
	for _, zone := range []string{"MST", "-0700"} {
		if t, err := time.ParseInLocation("Mon, 2 Jan 2006 15:04:05 "+zone, text, time.UTC); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("malformed date %.60q", text)
}

func readKeys(armoured ...string) (keys openpgp.EntityList, err error) {
	for _, text := range armoured {
		more, err := openpgp.ReadArmoredKeyRing(strings.NewReader(text))
		if err != nil {
			return nil, err
		}
		keys = append(keys, more...)
	}
	return keys, nil
}
