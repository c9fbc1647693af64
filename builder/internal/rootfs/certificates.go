package rootfs

import (
	"encoding/pem"
	"fmt"
	"path"

	"github.com/kiln/kiln/layers/tree"
	"github.com/kiln/kiln/manifests"
)

const localCertificates = "/usr/local/share/ca-certificates"

// addCertificates writes the bundle that update-ca-certificates would. Go,
// OpenSSL and GnuTLS all read it, so the folder of hashed names is not needed.
func addCertificates(t *tree.Tree, extra []string) error {
	for i, text := range extra {
		e := file(fmt.Sprintf("%s/kiln-%d.crt", localCertificates, i), []byte(text))
		e.Origin = fmt.Sprintf("image.caCertificates[%d]", i)
		if err := t.Add(e); err != nil {
			return err
		}
	}
	var bundle []byte
	for _, e := range append(t.Under("/usr/share/ca-certificates"), t.Under(localCertificates)...) {
		if e.Kind == tree.Dir || path.Ext(e.Path) != ".crt" {
			continue
		}
		text, err := readText(t, e.Path)
		if err != nil {
			return err
		}
		block, rest := pem.Decode([]byte(text))
		if block == nil {
			return manifests.Inputf("%s: %s is not PEM; openssl x509 -inform der converts a binary certificate", e.Origin, e.Path)
		}
		for ; block != nil; block, rest = pem.Decode(rest) {
			if block.Type != "CERTIFICATE" {
				return manifests.Inputf("%s: %s holds a %s; only certificates belong there", e.Origin, e.Path, block.Type)
			}
			bundle = append(bundle, pem.EncodeToMemory(block)...)
		}
	}
	return t.Add(file("/etc/ssl/certs/ca-certificates.crt", bundle))
}
