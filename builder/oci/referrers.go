package oci

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

// maxPages ends a list that a registry never does.
const maxPages = 20

// Referrers returns an index of the manifests whose subject is d, if the registry keeps one.
// The library would read only its first page.
func (r *Repository) Referrers(ctx context.Context, d digest.Digest) (Document, error) {
	var all v1.Index
	for n, next := 0, r.url("referrers", d.String()); next != "" && n < maxPages; n++ {
		page, target := Document{MediaType: v1.MediaTypeImageIndex}, next
		err := r.guard.client.Do(ctx, func() error {
			resp, err := r.get(ctx, target, http.Header{"Accept": {page.MediaType}}, http.StatusOK)
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			next = nextPage(resp)
			page.Data, err = io.ReadAll(resp.Body)
			return r.explain(err)
		})
		if err != nil {
			return Document{}, err
		}
		listed, _, err := page.Children()
		if err != nil {
			return Document{}, err
		}
		all.Manifests = append(all.Manifests, listed...)
	}
	data, err := json.Marshal(all)
	return Document{v1.MediaTypeImageIndex, data}, err
}

// ReferrersTag is where clients list the referrers of d, for a registry that does not.
func ReferrersTag(d digest.Digest) string {
	return fmt.Sprintf("%.32s-%.64s", d.Algorithm(), d.Encoded())
}

var nextLink = regexp.MustCompile(`<([^>]*)>[^,]*;\s*rel="?next\b`)

// nextPage follows no link to another server.
func nextPage(resp *http.Response) string {
	link := nextLink.FindStringSubmatch(strings.Join(resp.Header.Values("Link"), ","))
	if link == nil {
		return ""
	}
	next, err := resp.Request.URL.Parse(link[1])
	if err != nil || !sameOrigin(next, resp.Request.URL) {
		return ""
	}
	return next.String()
}
