package podnet

import (
	"math/rand/v2"
	"testing"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"
)

func TestAClaimProvesTheKeyOfItsNodeAlone(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for range 50 {
		var s seed
		_, _ = random.Read(s[:])
		if got, want := claimedKey("w1", s.claim("w1")), s.private().PublicKey(); got != want {
			t.Fatalf("the claim gives %s, and WireGuard %s", got, want)
		}
		if got := claimedKey("w2", s.claim("w1")); got != (wgtypes.Key{}) {
			t.Fatalf("w2 took the key %s of w1", got)
		}
	}
}

func FuzzClaim(f *testing.F) {
	own := seed{1}
	for _, claim := range []string{"", "v1:", "v1:AAAA", "v2" + own.claim("w1")[2:], own.claim("w1")} {
		f.Add(claim)
	}
	f.Fuzz(func(t *testing.T, claim string) {
		if claimedKey("w2", claim) == own.private().PublicKey() {
			t.Errorf("%q takes another's key", claim)
		}
	})
}
