package nodes

import (
	"context"
	"maps"
	"slices"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/cluster/coredns"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
)

// Overseer is a control plane's: it labels new Nodes, and starts the second CoreDNS once that has a Node of its own.
type Overseer struct {
	Status *control.Status
	Admin  *kube.Client

	Label     func(ctx context.Context, admin *kube.Client, names []string) error
	SpreadDNS func(ctx context.Context, admin *kube.Client) error
}

// Run returns when the context ends.
func (o Overseer) Run(ctx context.Context) {
	var toLabel control.Value[[]string]
	var dnsFits control.Value[bool]
	go o.Status.Keep(ctx, "labelling Nodes", control.Resync, func(ctx context.Context) error { return o.Label(ctx, o.Admin, toLabel.Get()) }, &toLabel)
	go control.List{control.When(&dnsFits), o.Status.Step("spreading DNS", func(ctx context.Context) error { return o.SpreadDNS(ctx, o.Admin) })}.Run(ctx)

	const task = "watching Nodes to label"
	unlabelled, open := set{}, set{}
	note := func(n kube.Node, there bool) (relabel bool) {
		open.put(n.Name, there && coredns.RunsOn(n))
		return unlabelled.put(n.Name, there && !join.Labelled(n))
	}
	publish := func(relabel bool) {
		if dnsFits.Set(len(open) >= 2); relabel {
			toLabel.Set(slices.Sorted(maps.Keys(unlabelled)))
		}
	}
	kube.Follow(ctx, o.Admin, path, kube.Events[kube.Node]{
		Listed: func(all []kube.Node) {
			clear(unlabelled)
			clear(open)
			for _, n := range all {
				note(n, true)
			}
			publish(true)
			o.Status.Outcome(task, nil)
		},
		Changed: func(n kube.Node, deleted bool) { publish(note(n, !deleted)) },
		Failed:  func(err error) { o.Status.Outcome(task, err) },
	})
}

type set map[string]bool

func (s set) put(name string, in bool) (changed bool) {
	changed = s[name] != in
	if s[name] = true; !in {
		delete(s, name)
	}
	return changed
}
