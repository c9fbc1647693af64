// Package sbom describes an image: what is in it, as CycloneDX, and what it was
// built from, as SLSA provenance. Both repeat byte for byte, as the image does.
package sbom

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	cdx "github.com/CycloneDX/cyclonedx-go"

	"github.com/kiln/kiln/builder/lock"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
)

// Subject is what a bill of materials is made from.
type Subject struct {
	Lock lock.File
	Arch string
	Root *tree.Tree
	Time time.Time
}

const (
	imageRef  = "image"
	debianRef = "debian"
)

// CycloneDX returns the bill of materials, in version 1.6 of the format.
func CycloneDX(ctx context.Context, c *cache.Cache, im Subject) ([]byte, error) {
	described, _ := im.Root.Get(osimage.ContentsPath)
	data, err := described.Content.ReadAll()
	if err != nil {
		return nil, err
	}
	contents, err := osimage.ParseContents(data)
	if err != nil {
		return nil, err
	}
	programs, err := findPrograms(ctx, c, im.Root.Entries())
	if err != nil {
		return nil, err
	}

	g := graph{components: map[string]cdx.Component{}, needs: map[string][]string{}}
	// Scanners choose Debian's advisories by this component.
	g.add(imageRef, cdx.Component{BOMRef: debianRef, Type: cdx.ComponentTypeOS, Name: "debian", Version: debianRelease})
	for _, p := range im.Lock.Packages[im.Arch] {
		g.add(debianRef, packageComponent(p))
	}
	for _, image := range contents.Images {
		g.add(imageRef, cdx.Component{
			BOMRef: "container:" + image.Ref, Type: cdx.ComponentTypeContainer, Name: image.Ref, Version: image.Digest, PackageURL: imageURL(image.Ref, image.Digest),
		})
	}
	known := g.addComponents(im)
	for _, p := range programs {
		owners := known[p.digest]
		if owners == nil {
			owners = []string{g.add(imageRef, programComponent("file:"+p.path, p.path, p.digest))}
		}
		for _, owner := range owners {
			for _, m := range p.modules {
				g.add(owner, moduleComponent(m))
			}
		}
	}
	return g.encode(im, contents.Kubernetes)
}

// graph holds each component once, by its reference, and what each one contains.
type graph struct {
	components map[string]cdx.Component
	needs      map[string][]string
}

func (g graph) add(parent string, c cdx.Component) (ref string) {
	c.BOMRef = cmp.Or(c.BOMRef, c.PackageURL)
	g.components[c.BOMRef], g.needs[parent] = c, append(g.needs[parent], c.BOMRef)
	return c.BOMRef
}

// addComponents returns the references of the locked programs, by digest.
func (g graph) addComponents(im Subject) map[lock.Digest][]string {
	known := map[lock.Digest][]string{}
	for name, c := range im.Lock.Components {
		ref := g.add(imageRef, cdx.Component{
			BOMRef: "component:" + name, Type: cdx.ComponentTypeApplication, Name: name, Version: c.Version,
			Properties: &[]cdx.Property{{Name: "kiln:source", Value: string(c.Source)}},
		})
		for program, digest := range c.Programs[im.Arch] {
			known[digest] = append(known[digest], g.add(ref, programComponent(ref+"/"+program, program, digest)))
		}
	}
	return known
}

func hashes(d lock.Digest) *[]cdx.Hash {
	return &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA256, Value: d.Hex()}}
}

func programComponent(ref, name string, digest lock.Digest) cdx.Component {
	return cdx.Component{BOMRef: ref, Type: cdx.ComponentTypeApplication, Name: name, Hashes: hashes(digest)}
}

func moduleComponent(m module) cdx.Component {
	c := cdx.Component{Type: cdx.ComponentTypeLibrary, Name: m.Path, Version: m.Version, PackageURL: purl("golang", m.Path, m.Version, nil)}
	if m.Path == stdlib {
		// Grype finds the advisories of Go itself by CPE alone.
		c.CPE = "cpe:2.3:a:golang:go:" + strings.TrimPrefix(m.Version, "v") + ":-:*:*:*:*:*:*"
	}
	return c
}

func packageComponent(p lock.Package) cdx.Component {
	name, version := source(p)
	return cdx.Component{
		Type: cdx.ComponentTypeLibrary, Name: p.Name, Version: p.Version, PackageURL: packageURL(p), Hashes: hashes(p.SHA256),
		// Advisories name source packages. Grype reads the URL for those, and Trivy these.
		Properties: &[]cdx.Property{{Name: "aquasecurity:trivy:SrcName", Value: name}, {Name: "aquasecurity:trivy:SrcVersion", Value: version}},
	}
}

func (g graph) encode(im Subject, kubernetes string) ([]byte, error) {
	var (
		components   []cdx.Component
		dependencies []cdx.Dependency
	)
	for _, ref := range slices.Sorted(maps.Keys(g.components)) {
		components = append(components, g.components[ref])
	}
	for _, ref := range slices.Sorted(maps.Keys(g.needs)) {
		dependencies = append(dependencies, cdx.Dependency{Ref: ref, Dependencies: new(slices.Compact(slices.Sorted(slices.Values(g.needs[ref]))))})
	}
	bom := cdx.NewBOM()
	bom.Components, bom.Dependencies = &components, &dependencies
	bom.Metadata = &cdx.Metadata{
		Timestamp: im.Time.UTC().Format(time.RFC3339),
		Tools:     &cdx.ToolsChoice{Components: &[]cdx.Component{{Type: cdx.ComponentTypeApplication, Name: "kiln", Version: im.Lock.Kiln}}},
		Component: &cdx.Component{BOMRef: imageRef, Type: cdx.ComponentTypePlatform, Name: "kiln-node-" + im.Arch, Version: kubernetes},
	}
	// The serial number must differ between documents, and repeat for one.
	text, err := json.Marshal(bom)
	if err != nil {
		return nil, err
	}
	bom.SerialNumber = fmt.Sprint("urn:uuid:", osimage.RootHash(sha256.Sum256(text)).Derive("sbom"))
	var out bytes.Buffer
	err = cdx.NewBOMEncoder(&out, cdx.BOMFileFormatJSON).SetPretty(true).SetEscapeHTML(false).EncodeVersion(bom, cdx.SpecVersion1_6)
	return out.Bytes(), err
}
