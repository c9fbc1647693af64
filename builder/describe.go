package builder

import (
	"context"
	"os"
	"time"

	"github.com/kiln/kiln/builder/internal/sbom"
	"github.com/kiln/kiln/builder/internal/stage"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
)

const (
	sbomSuffix       = ".sbom.json"
	provenanceSuffix = ".provenance.json"
)

func (s sources) writeSBOM(ctx context.Context, in inputs, root *tree.Tree, at time.Time, f *os.File) error {
	text, err := sbom.CycloneDX(ctx, s.Cache, sbom.Image{Lock: in.lock, Arch: s.Arch, Root: root, Time: at})
	if err == nil {
		_, err = f.Write(text)
	}
	return err
}

// provenance covers the files in a record.
func (s sources) provenance(in inputs, r record) ([]byte, error) {
	b := sbom.Build{Image: s.img, Lock: in.lock, Arch: s.Arch, Layers: in.layers.Digest(), Outputs: map[string]cache.Digest{}}
	for name, file := range r.Files {
		b.Outputs[name] = file.SHA256
	}
	if s.Signer != nil {
		b.Certificate = s.Signer.Certificate()
	}
	return sbom.Provenance(b)
}

// signing is all of the Secure Boot keys that reaches the image.
func (s sources) signing() map[string][]byte {
	if s.Signer == nil {
		return nil
	}
	public := s.Signer.Enrolment()
	public["certificate"] = s.Signer.Certificate().Raw
	return public
}

func create(out *stage.Dir, name string, data []byte) (*os.File, error) {
	f, err := out.Create(name)
	if err == nil {
		_, err = f.Write(data)
	}
	return f, err
}
