package addons

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/kube"
)

var errUnknownKind = errors.New("the API does not know this kind; check apiVersion, and that an add-on brings its CustomResourceDefinition")

// discovery learns from the API where objects live.
type discovery struct {
	api *kube.Client
	// known is by apiVersion.
	known map[string][]resource
}

type resource struct {
	Name       string `json:"name"`
	Kind       string `json:"kind"`
	Namespaced bool   `json:"namespaced"`
}

// place has no namespace if the kind has none.
type place struct{ path, namespace string }

func (d discovery) locate(ctx context.Context, r ref) (place, error) {
	base := "/apis/" + r.APIVersion
	if !strings.Contains(r.APIVersion, "/") {
		base = "/api/" + r.APIVersion
	}
	matches := func(res resource) bool { return res.Kind == r.Kind && !strings.Contains(res.Name, "/") }
	// A kind that was missing may have been defined since.
	if !slices.ContainsFunc(d.known[r.APIVersion], matches) {
		list, err := kube.Get[struct{ Resources []resource }](ctx, d.api, base)
		if err != nil && !kube.IsNotFound(err) {
			return place{}, err
		}
		d.known[r.APIVersion] = list.Resources
	}
	i := slices.IndexFunc(d.known[r.APIVersion], matches)
	if i < 0 {
		return place{}, fmt.Errorf("%s: %w", r.APIVersion, errUnknownKind)
	}
	res := d.known[r.APIVersion][i]
	tail := "/" + res.Name + "/" + url.PathEscape(r.Name)
	if res.Namespaced {
		return place{base + "/namespaces/" + url.PathEscape(r.Namespace) + tail, r.Namespace}, nil
	}
	return place{path: base + tail}, nil
}

// live is an object as the cluster has it.
type live struct {
	header
	place `json:"-"`
	// These two are for some kinds only, whose fields another kind may use otherwise.
	Spec   json.RawMessage `json:"spec"`
	Status json.RawMessage `json:"status"`
}

// find returns nil for an object that does not exist.
func (d discovery) find(ctx context.Context, r ref) (*live, error) {
	at, err := d.locate(ctx, r)
	var l live
	if err == nil {
		l, err = kube.Get[live](ctx, d.api, at.path)
	}
	switch l.place = at; {
	case errors.Is(err, errUnknownKind), kube.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return &l, nil
}

// delete takes a Job's pods along, which the API by default does not.
func (l *live) delete(ctx context.Context, api *kube.Client) error {
	return api.Delete(ctx, l.path+"?propagationPolicy=Background")
}
