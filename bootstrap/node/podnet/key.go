package podnet

import (
	"crypto/ed25519"
	"crypto/sha512"
	"encoding/base64"
	"slices"
	"strings"

	"filippo.io/edwards25519"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"
)

// KeyAnnotation holds a Node's claim to its WireGuard key.
//
// A bare public key would not do: a node could copy another's and so push that node out of its peers' tunnels.
// WireGuard's keys cannot sign, so each is an Ed25519 key in its Montgomery form, and a claim is that key with its signature of the Node's name.
const KeyAnnotation = "kiln/wireguard-key"

const claimVersion = "v1:"

// seed is a node's secret.
type seed [ed25519.SeedSize]byte

func claimText(node string) []byte { return []byte(KeyAnnotation + " of " + node) }

func (s seed) claim(node string) string {
	key := ed25519.NewKeyFromSeed(s[:])
	return claimVersion + base64.StdEncoding.EncodeToString(slices.Concat(key[ed25519.SeedSize:], ed25519.Sign(key, claimText(node))))
}

// private is Ed25519's own scalar.
func (s seed) private() wgtypes.Key {
	sum := sha512.Sum512(s[:])
	return wgtypes.Key(sum[:wgtypes.KeyLen])
}

// claimedKey returns the public key, or the zero Key for a claim that is not that node's.
func claimedKey(node, claim string) (key wgtypes.Key) {
	text, known := strings.CutPrefix(claim, claimVersion)
	raw, err := base64.StdEncoding.DecodeString(text)
	const size = ed25519.PublicKeySize
	if !known || err != nil || len(raw) < size || !ed25519.Verify(raw[:size], claimText(node), raw[size:]) {
		return key
	}
	if point, err := new(edwards25519.Point).SetBytes(raw[:size]); err == nil {
		key = wgtypes.Key(point.BytesMontgomery())
	}
	return key
}
