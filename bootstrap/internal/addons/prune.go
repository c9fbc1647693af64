package addons

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/kiln/kiln/bootstrap/kube"
)

// adoptedNote marks an object that was there before any add-on, and so is never deleted.
const adoptedNote = "kiln/adopted"

// enlist adds the add-on's objects to its record.
func (a *Applier) enlist(ctx context.Context, r *record, x addon) error {
	for _, want := range x.refs() {
		if slices.Contains(r.Objects, want) {
			continue
		}
		l, err := a.kinds.find(ctx, want)
		if err == nil && l != nil && l.Labels[ownerLabel] == "" {
			// On the object, since it may pass to another add-on or apiVersion.
			err = kube.Patch(ctx, a.api, l.path, header{ObjectMeta: kube.ObjectMeta{Annotations: map[string]string{adoptedNote: "true"}}})
		}
		if err != nil {
			return fmt.Errorf("%s: %w", want, err)
		}
		r.Objects = append(r.Objects, want)
	}
	return nil
}

// remove deletes an add-on that is no longer on.
func (a *Applier) remove(ctx context.Context, r record, all map[string]addon) error {
	if err := a.prune(ctx, r, all); err != nil {
		return err
	}
	return a.api.Delete(ctx, r.path())
}

// prune deletes the recorded objects that no add-on wants, in the reverse of the order of applying.
func (a *Applier) prune(ctx context.Context, r record, all map[string]addon) error {
	var wanted []ref
	for _, x := range all {
		wanted = append(wanted, x.refs()...)
	}
	stale := slices.DeleteFunc(slices.Clone(r.Objects), func(old ref) bool { return slices.Contains(wanted, old) })
	slices.SortStableFunc(stale, func(a, b ref) int { return rank(b) - rank(a) })
	for _, old := range stale {
		l, err := a.kinds.find(ctx, old)
		if err != nil {
			return fmt.Errorf("deleting %s: %w", old, err)
		}
		if l == nil || l.Labels[ownerLabel] != r.name || l.kept(old) || slices.ContainsFunc(wanted, func(w ref) bool {
			return w.groupKind() == old.groupKind() && w.Name == old.Name && (l.namespace == "" || w.Namespace == old.Namespace)
		}) {
			continue
		}
		if err := l.delete(ctx, a.api); err != nil {
			return fmt.Errorf("deleting %s: %w", old, err)
		}
		// A custom resource's finalizer needs the operator, which is deleted later.
		if rank(old) < len(kindOrder) {
			continue
		}
		if l, err = a.kinds.find(ctx, old); err != nil {
			return err
		} else if l != nil {
			return fmt.Errorf("waiting for %s to go; if that lasts, look at its finalizers", old)
		}
	}
	return nil
}

// kept reports whether deleting the object could lose data, or what is not the add-on's.
func (l *live) kept(r ref) bool {
	switch r.groupKind() {
	case "Namespace", definitionKind, "PersistentVolumeClaim":
		return true
	case "PersistentVolume":
		var spec struct{ PersistentVolumeReclaimPolicy string }
		if json.Unmarshal(l.Spec, &spec) != nil || spec.PersistentVolumeReclaimPolicy != "Retain" {
			return true
		}
	}
	return l.Annotations[adoptedNote] != "" || l.Annotations["helm.sh/resource-policy"] == "keep"
}
