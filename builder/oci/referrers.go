package oci

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

// maxPages ends a list that a registry never does.
const maxPages = 20

// Referrers returns an index of the manifests whose subject is d, if the registry keeps one.
func (r *Repository) Referrers(ctx context.Context, d digest.Digest) (Document, error) {
	var all v1.Index
	for n, next := 0, "referrers/"+d.String(); next != "" && n < maxPages; n++ {
		page, after, err := r.document(ctx, next, "the referrers of "+d.String())
		if err != nil {
			return Document{}, err
		}
		listed, _, err := page.Children()
		if err != nil {
			return Document{}, err
		}
		all.Manifests, next = append(all.Manifests, listed...), after
	}
	data, err := json.Marshal(all)
	return Document{v1.MediaTypeImageIndex, data}, err
}

// ReferrersTag is where clients list the referrers of d, for a registry that does not.
func ReferrersTag(d digest.Digest) string {
	return fmt.Sprintf("%.32s-%.64s", d.Algorithm(), d.Encoded())
}

// refer lists doc under the ReferrersTag of its subject, if it has one.
// Registries cannot change a tag conditionally, so another client's change at the same moment may be lost.
func (r *Repository) refer(ctx context.Context, doc Document) error {
	var m v1.Manifest
	if json.Unmarshal(doc.Data, &m) != nil || m.Subject == nil || m.Subject.Digest.Validate() != nil {
		return nil
	}
	r.referring.Lock()
	defer r.referring.Unlock()
	tag, list := ReferrersTag(m.Subject.Digest), v1.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageIndex}
	switch old, err := r.Manifest(ctx, tag); {
	case errors.Is(err, ErrNotFound):
	case err != nil:
		return err
	case old.MediaType != v1.MediaTypeImageIndex || json.Unmarshal(old.Data, &list) != nil:
		return fmt.Errorf("%s:%s should list the referrers of %s, and is no OCI index; delete that tag", r.ref.Name(), tag, m.Subject.Digest)
	}
	d := doc.Descriptor()
	if slices.ContainsFunc(list.Manifests, func(listed v1.Descriptor) bool { return listed.Digest == d.Digest }) {
		return nil
	}
	d.ArtifactType, d.Annotations = cmp.Or(m.ArtifactType, m.Config.MediaType), m.Annotations
	list.Manifests = append(list.Manifests, d)
	data, err := json.Marshal(list)
	if err == nil {
		_, err = r.put(ctx, tag, Document{v1.MediaTypeImageIndex, data})
	}
	return err
}

var nextLink = regexp.MustCompile(`<([^>]*)>[^,]*;\s*rel="?next\b`)

// nextPage follows no link to another server.
func nextPage(resp *http.Response) string {
	link := nextLink.FindStringSubmatch(strings.Join(resp.Header.Values("Link"), ","))
	if link == nil {
		return ""
	}
	next, err := resp.Request.URL.Parse(link[1])
	if err != nil || !sameOrigin(next.String(), resp.Request.URL.String()) {
		return ""
	}
	return next.String()
}
