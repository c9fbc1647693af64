package sbom

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"maps"
	"slices"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/manifests"
)

const project = "https://github.com/kiln/kiln"

// Build is what provenance is made from.
type Build struct {
	Image manifests.Image
	Lock  lock.File
	Arch  string
	// Layers is the digest of all that the image's layers hold.
	Layers lock.Digest
	// Certificate is that of the Secure Boot key, or nil.
	Certificate *x509.Certificate
	// Outputs are the files that were written, by name.
	Outputs map[string]lock.Digest
}

// statement is an in-toto Statement v1 with a SLSA Provenance v1 predicate.
type statement struct {
	Type          string     `json:"_type"`
	Subject       []resource `json:"subject"`
	PredicateType string     `json:"predicateType"`
	Predicate     struct {
		BuildDefinition struct {
			BuildType          string `json:"buildType"`
			ExternalParameters struct {
				Arch  string          `json:"arch"`
				Image manifests.Image `json:"image"`
			} `json:"externalParameters"`
			ResolvedDependencies []resource `json:"resolvedDependencies"`
		} `json:"buildDefinition"`
		RunDetails struct {
			Builder struct {
				ID      string            `json:"id"`
				Version map[string]string `json:"version"`
			} `json:"builder"`
		} `json:"runDetails"`
	} `json:"predicate"`
}

type resource struct {
	Name   string            `json:"name,omitempty"`
	URI    string            `json:"uri,omitempty"`
	Digest map[string]string `json:"digest"`
}

func sha(d lock.Digest) map[string]string { return map[string]string{"sha256": d.Hex()} }

func named(prefix string, digests map[string]lock.Digest) (resources []resource) {
	for _, name := range slices.Sorted(maps.Keys(digests)) {
		resources = append(resources, resource{Name: prefix + name, Digest: sha(digests[name])})
	}
	return resources
}

// Provenance returns an unsigned statement of what the outputs were built from. It
// names no time, machine or mirror: a rebuild is checked by comparing it.
func Provenance(b Build) ([]byte, error) {
	locked, err := b.Lock.Encode()
	if err != nil {
		return nil, err
	}
	inputs := named("", map[string]lock.Digest{lock.Name: sha256.Sum256(locked), "layers": b.Layers})
	if b.Certificate != nil {
		inputs = append(inputs, resource{Name: "secure-boot-certificate", Digest: sha(sha256.Sum256(b.Certificate.Raw))})
	}
	for _, name := range slices.Sorted(maps.Keys(b.Lock.Components)) {
		c := b.Lock.Components[name]
		prefix := name + "@" + c.Version + "/"
		inputs = slices.Concat(inputs, named(prefix, c.Files[b.Arch]), named(prefix, c.Programs[b.Arch]))
	}
	for _, ref := range slices.Sorted(maps.Keys(b.Lock.Images)) {
		inputs = append(inputs, resource{URI: imageURL(ref, b.Lock.Images[ref].String()), Digest: sha(b.Lock.Images[ref])})
	}
	for _, p := range b.Lock.Packages[b.Arch] {
		inputs = append(inputs, resource{URI: packageURL(p), Digest: sha(p.SHA256)})
	}

	s := statement{Type: "https://in-toto.io/Statement/v1", PredicateType: "https://slsa.dev/provenance/v1", Subject: named("", b.Outputs)}
	definition, builder := &s.Predicate.BuildDefinition, &s.Predicate.RunDetails.Builder
	definition.BuildType, definition.ResolvedDependencies = project+"/build/v1", inputs
	// These only say where to fetch what is pinned above, and a URL may hold a password.
	b.Image.Debian, b.Image.Upstream, b.Image.Components = manifests.Debian{}, manifests.Upstream{}, nil
	definition.ExternalParameters.Arch, definition.ExternalParameters.Image = b.Arch, b.Image
	builder.ID, builder.Version = project, map[string]string{"kiln": b.Lock.Kiln}
	text, err := json.MarshalIndent(s, "", "  ")
	return append(text, '\n'), err
}
