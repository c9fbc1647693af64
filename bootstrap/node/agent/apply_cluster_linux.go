package agent

import (
	"context"
	"fmt"
	"os"
	"strconv"

	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/cluster/coredns"
	"github.com/kiln/kiln/bootstrap/node/cluster/kubeproxy"
	"github.com/kiln/kiln/bootstrap/node/health"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
)

// clusterApplier changes the parts that a cluster has once. A change that is withdrawn
// is not undone, since the control plane that gets it next makes all of it again.
type clusterApplier struct {
	status *control.Status

	connect    func() (*kube.Client, error)
	changePart func(context.Context, *kube.Client, protocol.DesiredState, protocol.Part) (undo func(context.Context) error, err error)
}

func (c clusterApplier) jobs(o protocol.DesiredState) []control.Job {
	if o.ApplyStep == nil || o.ApplyStep.Shared == nil {
		return nil
	}
	return []control.Job{{ID: fmt.Sprint("apply ", o.ApplyStep.Number), Run: func(ctx context.Context) {
		progress := newApplyProgress(c.status, o.ApplyStep)
		if touched, err := c.apply(ctx, o, progress.say); ctx.Err() == nil {
			progress.report.Shared = touched
			progress.end(err)
		}
	}}}
}

// apply returns the parts that it has touched. One that has failed is vouched
// for no longer, so that even the old manifest brings it back in line.
func (c clusterApplier) apply(ctx context.Context, o protocol.DesiredState, say func(string)) (protocol.Parts, error) {
	// The rendezvous moves a step that has not begun. One that it cannot move must not wait for ever.
	waiting, stop := context.WithTimeout(ctx, 2*control.Resync)
	defer stop()
	var admin *kube.Client
	var err error
	if c.status.Until(waiting, "changing the cluster", func(context.Context) error {
		admin, err = c.connect()
		return err
	}) != nil {
		return nil, fmt.Errorf("%s: %w", kubeadm.AdminConf, err)
	}
	defer admin.Close()
	touched := protocol.Parts{}
	for _, group := range together(change.Behind(nil, o.ApplyStep.Shared)) {
		part := group[len(group)-1]
		say(change.Describe([]protocol.Part{part}))
		undo, err := c.changePart(ctx, admin, o, part)
		for _, p := range group {
			if touched[p] = ""; err == nil {
				touched[p] = o.ApplyStep.Shared[p]
			}
		}
		switch {
		case err == nil:
		case undo == nil, ctx.Err() != nil:
			return touched, fmt.Errorf("%s: %w", part, err)
		default:
			say(fmt.Sprintf("undoing the change, since %s failed", part))
			return touched, health.Undone(string(part), err, undo(ctx))
		}
	}
	return touched, nil
}

// together groups the parts that the change of the last covers: that of CoreDNS' Deployment writes the Corefile too.
func together(parts []protocol.Part) (groups [][]protocol.Part) {
	for i, part := range parts {
		if part == protocol.PartCoreDNS && i > 0 && parts[i-1] == protocol.PartCorefile {
			groups[len(groups)-1] = parts[i-1 : i+1]
		} else {
			groups = append(groups, parts[i:i+1])
		}
	}
	return groups
}

func changeShared(ctx context.Context, admin *kube.Client, image osimage.Contents, o protocol.DesiredState, part protocol.Part) (undo func(context.Context) error, err error) {
	r := kubeadm.Renderer{DesiredState: o, Image: image}
	if part == protocol.PartKubeadm {
		return nil, r.Upload(ctx)
	}
	if part == protocol.PartKubeProxy {
		objects, err := r.Addon(ctx, "kube-proxy")
		if err != nil {
			return nil, err
		}
		return kubeproxy.Change(ctx, admin, objects)
	}
	dns := coredns.Change{DNS: o.Cluster.DNS, Mark: strconv.FormatUint(o.ApplyStep.Number, 10)}
	if dns.ResolvConf, err = os.ReadFile(host.ResolvConf); err == nil && part == protocol.PartCoreDNS {
		if dns.Objects, err = r.Addon(ctx, "coredns"); err == nil {
			err = kubeadm.WritePatches(o.Machine)
		}
	}
	if err != nil {
		return nil, err
	}
	return dns.Apply(ctx, admin)
}
