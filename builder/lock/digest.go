package lock

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"strings"
)

// Digest is a SHA-256, written as "sha256:" and 64 hex digits.
type Digest [sha256.Size]byte

// ParseDigest reads a digest with or without its "sha256:".
func ParseDigest(s string) (Digest, error) {
	b, err := hex.DecodeString(strings.TrimPrefix(s, "sha256:"))
	if err != nil || len(b) != sha256.Size {
		return Digest{}, fmt.Errorf("%.80q is not a SHA-256: expected 64 hex digits", s)
	}
	return Digest(b), nil
}

// DigestOf reads r to its end.
func DigestOf(r io.Reader) (Digest, error) {
	h := sha256.New()
	_, err := io.CopyBuffer(h, struct{ io.Reader }{r}, make([]byte, 1<<20))
	return Digest(h.Sum(nil)), err
}

// Hex returns the digits alone.
func (d Digest) Hex() string { return hex.EncodeToString(d[:]) }

func (d Digest) String() string { return "sha256:" + d.Hex() }

// MarshalText implements encoding.TextMarshaler.
func (d Digest) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Digest) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDigest(string(text))
	return err
}
