package rendezvous

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/must"
)

func TestAnImageFileOutlivesItsLeaderByAnotherOffer(t *testing.T) {
	t.Parallel()
	s := startSite(t, threePlanes, 3)
	leader, others := s.leader()
	urls := []string{"https://" + others[0].address, "https://" + others[1].address}
	operator, node := s.operator(urls...), s.machine("worker", "w1")
	eventually(t, func() error { return node.enrol(urls...) })
	node.Client = s.client(node.cert, urls...)
	data := bytes.Repeat([]byte{0xff}, protocol.MaxImageBlob)
	blob := protocol.ImageBlob{Digest: digest.FromBytes(data).String(), Data: data}
	offer := protocol.ImageOffer{Digests: []string{blob.Digest}}
	deliver := func() {
		t.Helper()
		var missing protocol.ImageOffer
		eventually(t, func() (err error) {
			missing, err = operator.OfferImage(t.Context(), offer)
			return err
		})
		if !slices.Equal(missing.Digests, offer.Digests) {
			t.Fatalf("missing: %v", missing)
		}
		_, err := node.ImageBlob(t.Context(), blob.Digest)
		wantError(t, err, protocol.CodeRetry, "run kiln upgrade again")
		must.Do(operator.PutImageBlob(t.Context(), blob))
		if got := must.Get(node.ImageBlob(t.Context(), blob.Digest)); !bytes.Equal(got, data) || len(must.Get(operator.OfferImage(t.Context(), offer)).Digests) > 0 {
			t.Fatalf("got %d bytes, or the blob is still missing", len(got))
		}
	}
	deliver()
	wantError(t, operator.PutImageBlob(t.Context(), protocol.ImageBlob{Digest: blob.Digest, Data: []byte("other")}), protocol.CodeInvalid, "does not match")
	_, err := node.ImageBlob(t.Context(), "sha256:../keys")
	wantError(t, err, protocol.CodeInvalid, "no SHA-256 digest")

	must.Do(leader.stop())
	deliver()
	must.Get(operator.OfferImage(t.Context(), protocol.ImageOffer{}))
	for _, m := range others {
		if _, err := os.Stat(filepath.Join(m.state.Dir, imageFolder)); err == nil {
			t.Error("an empty offer left the blobs")
		}
	}
}
