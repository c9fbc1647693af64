package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	// watchSpan is how long the server is asked to keep one watch open.
	watchSpan  = 5 * time.Minute
	firstRetry = 75 * time.Millisecond
	lastRetry  = 4 * time.Second
)

// Events are what Follow calls, all on the caller's goroutine.
type Events[T any] struct {
	// Listed gets the whole collection: at first, and whenever changes may have been missed.
	Listed func([]T)
	// Changed gets one object that was added, changed or deleted.
	Changed func(object T, deleted bool)
	// Failed, which may be nil, is told why the watch had to start again.
	Failed func(error)
}

// Follow follows a collection until ctx ends, and reconnects by itself. It keeps no
// objects, so a change costs the same however many there are.
func Follow[T Object](ctx context.Context, c *Client, path string, on Events[T]) {
	w := watcher[T]{client: c, path: path, on: on}
	// All nodes lose a server at the same moment.
	pauses := backoff.ExponentialBackOff{InitialInterval: firstRetry, MaxInterval: lastRetry, Multiplier: 2, RandomizationFactor: 1.0 / 3}
	for {
		began := time.Now()
		err := w.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			// The server may have forgotten this version, or been restored to an earlier one.
			w.version = ""
			if on.Failed != nil && !hasCode(err, http.StatusGone) {
				on.Failed(err)
			}
		}
		if time.Since(began) > lastRetry {
			pauses.Reset()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pauses.NextBackOff()):
		}
	}
}

// Watch is Follow for a small collection. It calls changed with all of its
// objects, sorted by namespace and name, at first and after each change.
func Watch[T Object](ctx context.Context, c *Client, path string, changed func([]T), failed func(error)) {
	Follow(ctx, c, path, whole(changed, failed))
}

func whole[T Object](changed func([]T), failed func(error)) Events[T] {
	objects := map[string]T{}
	publish := func() {
		all := make([]T, 0, len(objects))
		for _, k := range slices.Sorted(maps.Keys(objects)) {
			all = append(all, objects[k])
		}
		changed(all)
	}
	return Events[T]{
		Listed: func(all []T) {
			clear(objects)
			for _, object := range all {
				objects[key(object)] = object
			}
			publish()
		},
		Changed: func(object T, deleted bool) {
			if objects[key(object)] = object; deleted {
				delete(objects, key(object))
			}
			publish()
		},
		Failed: failed,
	}
}

type watcher[T Object] struct {
	client *Client
	path   string
	on     Events[T]
	// version is where to resume. Without one, the collection is listed first.
	version string
}

func (w *watcher[T]) follow(ctx context.Context) error {
	if w.version == "" {
		items, version, err := list[T](ctx, w.client, w.path)
		if err != nil {
			return err
		}
		w.version = version
		w.on.Listed(items)
	}
	ctx, cancel := context.WithTimeout(ctx, watchSpan+requestTimeout)
	defer cancel()
	query := fmt.Sprintf("watch=true&allowWatchBookmarks=true&timeoutSeconds=%.0f&resourceVersion=%s", watchSpan.Seconds(), url.QueryEscape(w.version))
	body, err := w.client.open(ctx, http.MethodGet, withQuery(w.path, query), "", nil)
	if err != nil {
		return err
	}
	defer body.Close()
	if err := w.read(body); err != nil {
		return fmt.Errorf("watch %s: %w", w.path, err)
	}
	return nil
}

func (w *watcher[T]) read(events io.Reader) error {
	limited := &io.LimitedReader{R: events}
	var event struct {
		Type   string          `json:"type"`
		Object json.RawMessage `json:"object"`
	}
	for dec := json.NewDecoder(limited); ; {
		limited.N, event.Type, event.Object = maxBody, "", event.Object[:0]
		if err := dec.Decode(&event); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if event.Type == "ERROR" {
			status := &StatusError{}
			if err := json.Unmarshal(event.Object, status); err != nil {
				return err
			}
			return status
		}
		var object T
		if err := json.Unmarshal(event.Object, &object); err != nil {
			return err
		}
		w.version = object.Meta().ResourceVersion
		if deleted := event.Type == "DELETED"; deleted || event.Type == "ADDED" || event.Type == "MODIFIED" {
			w.on.Changed(object, deleted)
		}
	}
}

// key joins with a space, which sorts before every character of a name.
func key[T Object](object T) string { return object.Meta().Namespace + " " + object.Meta().Name }
