package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// Get reads the object at a path such as /api/v1/nodes/cp1.
func Get[T any](ctx context.Context, c *Client, path string) (T, error) {
	data, err := c.Raw(ctx, path)
	return decode[T](path, data, err)
}

// List reads a whole collection. The path may carry selectors as its query.
func List[T any](ctx context.Context, c *Client, path string) ([]T, error) {
	items, _, err := list[T](ctx, c, path)
	return items, err
}

// Create adds an object to the collection at path, and returns it as stored.
func Create[T any](ctx context.Context, c *Client, path string, object T) (T, error) {
	data, err := send(ctx, c, http.MethodPost, path, "application/json", object)
	return decode[T](path, data, err)
}

// Update replaces an object or a subresource, and returns it as stored. Fields
// that T lacks are lost: Patch and Apply keep them.
func Update[T any](ctx context.Context, c *Client, path string, object T) (T, error) {
	data, err := send(ctx, c, http.MethodPut, path, "application/json", object)
	return decode[T](path, data, err)
}

// Apply creates or changes the object at path by server-side apply, taking
// over the fields that it sets. The object must name its apiVersion and kind.
func Apply[T any](ctx context.Context, c *Client, path string, object T) error {
	_, err := send(ctx, c, http.MethodPatch, withQuery(path, "fieldManager=kiln&force=true"), "application/apply-patch+yaml", object)
	return err
}

// Patch sends a JSON merge patch, in which null removes a key and a list is replaced whole.
func Patch[T any](ctx context.Context, c *Client, path string, patch T) error {
	_, err := send(ctx, c, http.MethodPatch, path, "application/merge-patch+json", patch)
	return err
}

// PatchItems sends a strategic merge patch, which changes only the named items of a list such as a pod's containers.
func PatchItems[T any](ctx context.Context, c *Client, path string, patch T) error {
	_, err := send(ctx, c, http.MethodPatch, path, "application/strategic-merge-patch+json", patch)
	return err
}

type page[T any] struct {
	Metadata struct {
		ResourceVersion string `json:"resourceVersion"`
		Continue        string `json:"continue"`
	} `json:"metadata"`
	Items []T `json:"items"`
}

func list[T any](ctx context.Context, c *Client, path string) (items []T, version string, err error) {
	for limit, from := 250, ""; ; {
		p, err := Get[page[T]](ctx, c, withQuery(path, fmt.Sprint("limit=", limit, from)))
		// Anyone who may make pods can make them large, and must not keep a node from reading the rest.
		if errors.Is(err, errTooLarge) && limit > 1 {
			limit = max(limit/10, 1)
			continue
		}
		if err != nil {
			return nil, "", err
		}
		items = append(items, p.Items...)
		if p.Metadata.Continue == "" {
			return items, p.Metadata.ResourceVersion, nil
		}
		from = "&continue=" + url.QueryEscape(p.Metadata.Continue)
	}
}

func send[T any](ctx context.Context, c *Client, method, path, contentType string, object T) ([]byte, error) {
	body, err := json.Marshal(object)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	}
	return c.call(ctx, method, path, contentType, body)
}

func decode[T any](path string, data []byte, err error) (object T, _ error) {
	if err != nil {
		return object, err
	}
	if err := json.Unmarshal(data, &object); err != nil {
		return object, fmt.Errorf("read %s: %w", path, err)
	}
	return object, nil
}

func withQuery(path, query string) string {
	if strings.Contains(path, "?") {
		return path + "&" + query
	}
	return path + "?" + query
}
