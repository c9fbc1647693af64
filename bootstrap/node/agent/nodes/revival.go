package nodes

import (
	"context"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
)

const (
	// registering is how long a kubelet that has just started may take to make its Node.
	registering = 10 * time.Second
	// remembered is how long the status says that the Node was made anew.
	remembered = 10 * time.Minute
)

// Reviver brings back a Node that someone has deleted, since a kubelet registers only as it starts.
type Reviver struct {
	Status *control.Status
	Worker Worker
	// Register restarts the kubelet, unless the machine is no longer meant to be a member.
	Register func(context.Context) error
}

// Run returns when the context ends.
func (r Reviver) Run(ctx context.Context) {
	const key, toRemove = "deleted", "to take a machine out of the cluster, run kiln node remove " + protocol.ThisNode
	var gone, tried time.Time
	r.Status.Keep(ctx, "registering its Node again", registering, func(ctx context.Context) error {
		if !r.Worker.own.Get().deleted() {
			if gone = (time.Time{}); time.Since(tried) > remembered {
				r.Status.Clear(key)
			} else {
				r.Status.Raise(key, protocol.Problem{Kind: protocol.ProblemDeleted, Notice: true, Message: "its Node was deleted, and it has registered again", Remedy: toRemove})
			}
			return nil
		}
		if gone.IsZero() {
			gone = time.Now()
		}
		r.Status.Raise(key, protocol.Problem{Kind: protocol.ProblemDeleted, Message: "its Node was deleted", Remedy: "wait, since it registers again by itself; " + toRemove})
		if time.Since(gone) < registering || tried.After(gone) && time.Since(tried) < 2*control.Resync {
			return nil
		}
		err := r.Register(ctx)
		if err == nil {
			tried = time.Now()
		}
		return err
	}, r.Worker.own)
}

// Marker is a control plane's. It gives a Node that the kubelet has made anew the marks that kubeadm gave the first.
type Marker struct {
	Status *control.Status
	Worker Worker
	Mark   func(context.Context) error
}

// Run returns when the context ends.
func (m Marker) Run(ctx context.Context) {
	m.Status.Keep(ctx, "marking its Node as a control plane's", control.Resync, func(ctx context.Context) error {
		if own := m.Worker.own.Get(); !own.exists || own.marked {
			return nil
		}
		return m.Mark(ctx)
	}, m.Worker.own)
}
