package podnet

import (
	"crypto/ed25519"
	"crypto/sha512"
	"encoding/base64"
	"math/big"
	"slices"
	"strings"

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

var fieldOrder = new(big.Int).Sub(new(big.Int).Lsh(big.NewInt(1), 255), big.NewInt(19))

// claimedKey returns the public key, or the zero Key for a claim that is not that node's.
func claimedKey(node, claim string) (key wgtypes.Key) {
	text, known := strings.CutPrefix(claim, claimVersion)
	raw, err := base64.StdEncoding.DecodeString(text)
	const size = ed25519.PublicKeySize
	if !known || err != nil || len(raw) < size || !ed25519.Verify(raw[:size], claimText(node), raw[size:]) {
		return key
	}
	// u = (1+y) / (1-y), from RFC 7748. Both are little-endian, and y's top bit is the sign of x.
	slices.Reverse(raw[:size])
	raw[0] &= 0x7f
	one, y := big.NewInt(1), new(big.Int).SetBytes(raw[:size])
	u := new(big.Int).ModInverse(new(big.Int).Sub(one, y), fieldOrder)
	if u != nil {
		u.Mul(u, y.Add(y, one)).Mod(u, fieldOrder).FillBytes(key[:])
		slices.Reverse(key[:])
	}
	return key
}
