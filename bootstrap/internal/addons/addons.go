// Package addons brings a cluster's add-ons in line with what the rendezvous
// serves. It never waits: what cannot be done yet is an error, and the caller
// tries again. How far each add-on has come is kept in the cluster, so that any
// control plane can go on from there.
package addons

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
)

// Applier is for one series of tries, by one goroutine.
type Applier struct {
	api   *kube.Client
	image osimage.Contents
	now   func() time.Time
	lease lease
	kinds discovery
	// sent spares later tries the objects that the API has taken.
	sent map[sending]bool
	// names are those of the add-ons of the last try.
	names []string
}

type sending struct {
	revision string
	ref
}

// NewApplier acts as the named control plane, which has booted image.
func NewApplier(api *kube.Client, node string, image osimage.Contents, now func() time.Time) *Applier {
	return &Applier{api: api, image: image, now: now, lease: lease{api: api, self: node, now: now}, sent: map[sending]bool{}}
}

// Apply tries once. One add-on's failure does not hold back another.
func (a *Applier) Apply(ctx context.Context, wanted protocol.Addons) error {
	all := plan(wanted, a.image)
	a.names = slices.Sorted(maps.Keys(all))
	records, err := readRecords(ctx, a.api)
	if err != nil || maps.EqualFunc(all, records, func(x addon, r record) bool { return r.holds(x) }) {
		return err
	}
	ctx, release, err := a.lease.take(ctx)
	if err != nil {
		return err
	}
	defer release()
	// The last holder may have written since.
	if records, err = readRecords(ctx, a.api); err != nil {
		return err
	}
	a.kinds = discovery{api: a.api, known: map[string][]resource{}}
	var failures []string
	note := func(name string, err error) {
		if err != nil {
			failures = append(failures, name+": "+err.Error())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(records)) {
		if _, on := all[name]; !on {
			note(name, a.remove(ctx, records[name], all))
		}
	}
	for _, name := range a.names {
		if !records[name].holds(all[name]) {
			note(name, a.install(ctx, all[name], records[name], all))
		}
	}
	if len(failures) > 0 {
		return errors.New(strings.Join(failures, "; "))
	}
	return nil
}

// Forgotten reports whether the record of an add-on that was applied is gone.
// Deleting one is how an operator asks to have it applied afresh.
func (a *Applier) Forgotten(ctx context.Context) bool {
	if len(a.names) == 0 {
		return false
	}
	records, err := readRecords(ctx, a.api)
	return err == nil && slices.ContainsFunc(a.names, func(name string) bool { return records[name].Revision == "" })
}

func (a *Applier) install(ctx context.Context, x addon, r record, all map[string]addon) error {
	if x.trouble != nil {
		return x.trouble
	}
	if r.Revision != x.revision {
		// Written first, so that whatever is made can be found and deleted.
		r.name, r.Revision, r.Stage = x.name, x.revision, stageBegun
		if err := a.enlist(ctx, &r, x); err != nil {
			return err
		}
		if err := r.write(ctx, a.api); err != nil {
			return err
		}
	}
	if err := a.ensureNamespace(ctx, x.namespace); err != nil {
		return err
	}
	if err := a.send(ctx, x, x.first); err != nil {
		return err
	}
	// The user's own objects may be needed by the chart's hooks, or may need the chart.
	errPlain := a.send(ctx, x, x.plain)
	if err := a.installChart(ctx, x, &r); err != nil {
		return err
	}
	if errPlain != nil {
		return errPlain
	}
	if err := a.prune(ctx, r, all); err != nil {
		return err
	}
	r.Stage, r.Installed, r.Objects = stageDone, true, x.refs()
	return r.write(ctx, a.api)
}

func (a *Applier) installChart(ctx context.Context, x addon, r *record) error {
	if r.Stage == stageBegun {
		if err := a.runHooks(ctx, x, r, "pre", stagePrepared); err != nil {
			return err
		}
	}
	if r.Stage != stagePrepared {
		return nil
	}
	if err := a.send(ctx, x, x.chart); err != nil {
		return err
	}
	return a.runHooks(ctx, x, r, "post", stageFollowed)
}

// send goes on after a failure, since a later object may be what an earlier one lacks.
func (a *Applier) send(ctx context.Context, x addon, objects []object) error {
	var failures []error
	for _, o := range objects {
		key := sending{x.revision, o.ref}
		if a.sent[key] {
			continue
		}
		if err := a.put(ctx, x, o); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", o.ref, err))
		} else {
			a.sent[key] = true
		}
	}
	switch len(failures) {
	case 0:
		return nil
	case 1:
		return failures[0]
	}
	return fmt.Errorf("%w (and %d more objects)", failures[0], len(failures)-1)
}

func (a *Applier) put(ctx context.Context, x addon, o object) error {
	at, err := a.kinds.locate(ctx, o.ref)
	if err != nil {
		return err
	}
	body, err := o.owned(x, at.namespace)
	if err != nil {
		return err
	}
	err = kube.Apply(ctx, a.api, at.path, body)
	if refusal, ok := errors.AsType[*kube.StatusError](err); ok {
		// The path would only repeat the object's name.
		return refusal
	}
	return err
}

// ensureNamespace leaves one that exists as it is, since add-ons may share it.
func (a *Applier) ensureNamespace(ctx context.Context, name string) error {
	const namespaces = "/api/v1/namespaces"
	_, err := a.api.Raw(ctx, namespaces+"/"+name)
	if kube.IsNotFound(err) {
		_, err = kube.Create(ctx, a.api, namespaces, header{ObjectMeta: kube.ObjectMeta{Name: name}})
	}
	return err
}
