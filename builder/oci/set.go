package oci

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

// Set is a Source that is put together in memory. Its blobs may be sections of
// files. The zero value is empty; it may be read by many goroutines once it is filled.
type Set struct {
	docs  map[string]Document
	blobs map[digest.Digest]*io.SectionReader
}

// AddSection adds a blob whose digest is known.
func (s *Set) AddSection(d digest.Digest, content *io.SectionReader) {
	if s.blobs == nil {
		s.blobs = map[digest.Digest]*io.SectionReader{}
	}
	s.blobs[d] = content
}

// AddBlob adds data, which must not change afterwards.
func (s *Set) AddBlob(mediaType string, data []byte) v1.Descriptor {
	d := v1.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	s.AddSection(d.Digest, io.NewSectionReader(bytes.NewReader(data), 0, d.Size))
	return d
}

// AddManifest adds a manifest or an index, under its digest and any tags.
func (s *Set) AddManifest(doc Document, tags ...string) {
	if s.docs == nil {
		s.docs = map[string]Document{}
	}
	s.docs[doc.Digest().String()] = doc
	for _, tag := range tags {
		s.docs[tag] = doc
	}
}

// NewImage makes the manifest of an ordinary image with these layers, and adds its configuration.
func (s *Set) NewImage(platform v1.Platform, layers []v1.Descriptor) (manifest Document, config v1.Descriptor, err error) {
	image := v1.Image{Platform: platform, RootFS: v1.RootFS{Type: "layers"}}
	for _, layer := range layers {
		image.RootFS.DiffIDs = append(image.RootFS.DiffIDs, layer.Digest)
	}
	text, err := json.Marshal(image)
	if err != nil {
		return manifest, config, err
	}
	config = s.AddBlob(v1.MediaTypeImageConfig, text)
	data, err := json.Marshal(v1.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageManifest, Config: config, Layers: layers})
	return Document{v1.MediaTypeImageManifest, data}, config, err
}

// Manifest implements Source.
func (s *Set) Manifest(_ context.Context, ref string) (Document, error) {
	doc, ok := s.docs[ref]
	if !ok {
		return doc, fmt.Errorf("the manifest %s was %w", ref, ErrNotFound)
	}
	return doc, nil
}

// Blob implements Source.
func (s *Set) Blob(_ context.Context, d v1.Descriptor) (io.ReadCloser, error) {
	content, ok := s.blobs[d.Digest]
	if !ok {
		return nil, fmt.Errorf("the blob %s was %w", d.Digest, ErrNotFound)
	}
	return io.NopCloser(io.NewSectionReader(content, 0, content.Size())), nil
}
