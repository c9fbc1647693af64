package addons

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
)

const (
	hookNote = "helm.sh/hook"
	jobKind  = "batch/Job"
	// rerunAfter is the least time between two runs of a hook that fails, in which its log can be read.
	rerunAfter = 5 * time.Minute
)

func (o object) isHook() bool { return o.annotations[hookNote] != "" }

// lists reports whether an annotation's list holds a word.
func (o object) lists(annotation, word string) bool {
	return slices.ContainsFunc(strings.Split(o.annotations[annotation], ","), func(item string) bool { return strings.EqualFold(strings.TrimSpace(item), word) })
}

// weight is zero where it is no number, as in Helm.
func (o object) weight() int {
	if !o.isHook() {
		return 0
	}
	n, _ := strconv.Atoi(o.annotations["helm.sh/hook-weight"])
	return n
}

// runHooks runs the "pre" or the "post" hooks, one after another, and then records the next stage.
func (a *Applier) runHooks(ctx context.Context, x addon, r *record, when string, next stage) error {
	event := when + "-install"
	if r.Installed {
		event = when + "-upgrade"
	}
	hooks := slices.DeleteFunc(slices.Clone(x.hooks), func(o object) bool { return !o.lists(hookNote, event) })
	// One that is both a pre and a post hook runs twice.
	x.revision += "-" + when
	for _, o := range hooks {
		if err := a.runHook(ctx, x, o); err != nil {
			return fmt.Errorf("the %s hook %s: %w", event, o.ref, err)
		}
	}
	if r.Stage = next; len(hooks) == 0 {
		return nil
	}
	// Before the deletions, or the next try would run them again.
	err := r.write(ctx, a.api)
	for _, o := range hooks {
		if err == nil && o.lists("helm.sh/hook-delete-policy", "hook-succeeded") {
			var l *live
			if l, err = a.kinds.find(ctx, o.ref); l != nil && !l.kept(o.ref) {
				err = l.delete(ctx, a.api)
			}
		}
	}
	return err
}

var errRunning = errors.New("waiting for it to finish")

// runHook applies most kinds in place. A Job or a Pod is made anew, and must succeed.
func (a *Applier) runHook(ctx context.Context, x addon, o object) error {
	if kind := o.groupKind(); kind != jobKind && kind != "Pod" {
		return a.put(ctx, x, o)
	}
	l, err := a.kinds.find(ctx, o.ref)
	if err != nil {
		return err
	}
	if l == nil {
		return cmp.Or(a.put(ctx, x, o), errRunning)
	}
	var status struct {
		Phase      string
		Conditions kube.Conditions
	}
	_ = json.Unmarshal(l.Status, &status) // One that has none yet is running.
	failed := status.Phase == "Failed" || status.Conditions.True("Failed")
	switch {
	case l.Annotations[revisionNote] != x.revision, failed && a.now().Sub(l.CreationTimestamp) > rerunAfter:
		return cmp.Or(l.delete(ctx, a.api), errors.New("waiting for its last run to go"))
	case failed:
		return fmt.Errorf("it failed, and will be run again; see why with kubectl logs -n %s %s/%s", o.Namespace, strings.ToLower(o.Kind), o.Name)
	case status.Phase == "Succeeded" || status.Conditions.True("Complete"):
		return nil
	}
	return errRunning
}
