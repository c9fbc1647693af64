// Package kubeproxy changes the configuration and the image of the kube-proxy that kubeadm installs.
//
// It restarts the pods itself, since the DaemonSet's own update stops at a node that
// is off, and takes a pod that is about to fail for a ready one.
package kubeproxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/cluster/workload"
	"github.com/kiln/kiln/bootstrap/node/health"
	"github.com/kiln/kiln/builder/osimage"
)

const (
	daemonSetPath = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy"
	configPath    = "/api/v1/namespaces/kube-system/configmaps/kube-proxy"
	configKey     = "config.conf"
	selector      = "k8s-app=kube-proxy"
)

// Change takes the configuration out of kubeadm's objects, and restarts the pods.
// After a failure, undo puts the old one back.
func Change(ctx context.Context, c *kube.Client, objects []byte) (undo func(context.Context) error, err error) {
	wanted, err := kube.FromYAML[workload.ConfigMap](objects, "ConfigMap")
	if err != nil {
		return nil, err
	}
	old, err := kube.Get[workload.ConfigMap](ctx, c, configPath)
	if err != nil {
		return nil, err
	}
	// configure returns the rollout of the pods that have started before it.
	configure := func(ctx context.Context, from workload.ConfigMap) (r workload.Rollout, err error) {
		if err := kube.Patch(ctx, c, configPath, workload.ConfigMap{Data: map[string]string{configKey: from.Data[configKey]}}); err != nil {
			return r, err
		}
		stale := map[string]bool{}
		r = workload.Rollout{Client: c, Selector: selector, New: func(p workload.Pod) bool { return !stale[p.UID] }}
		r.Before, err = r.Pods(ctx)
		for _, p := range r.Before {
			stale[p.UID] = true
		}
		return r, err
	}
	var touched []string
	undo = func(ctx context.Context) error {
		r, err := configure(ctx, old)
		if err != nil {
			return err
		}
		return replace(ctx, r, touched)
	}
	r, err := configure(ctx, wanted)
	if err == nil {
		touched, err = roll(ctx, r, false)
	}
	if err != nil {
		return undo, err
	}
	// The nodes that are not Ready are not waited for.
	for _, p := range r.Before {
		if !slices.Contains(touched, p.Spec.NodeName) {
			err = errors.Join(err, c.Delete(ctx, p.Path()))
		}
	}
	return undo, err
}

// Upgrade gives kube-proxy another image. write has kubeadm replace its objects.
func Upgrade(ctx context.Context, c *kube.Client, image osimage.Container, write func(context.Context) error) error {
	return workload.Upgrade{
		Path: daemonSetPath, Selector: selector, Image: image, Config: "kube-proxy", Write: write,
		Await: func(ctx context.Context, r workload.Rollout, undoing bool) error {
			_, err := roll(ctx, r, undoing)
			return err
		},
	}.Run(ctx, c)
}

// roll replaces the pods on the Ready nodes: one, and then a tenth at a time, or else all at once.
func roll(ctx context.Context, r workload.Rollout, atOnce bool) (touched []string, err error) {
	all, err := kube.List[kube.Node](ctx, r.Client, "/api/v1/nodes")
	if err != nil {
		return nil, err
	}
	hasPod := map[string]bool{}
	for _, p := range r.Before {
		hasPod[p.Spec.NodeName] = true
	}
	var first, rest []string
	for _, n := range all {
		switch {
		case !n.Ready(), !hasPod[n.Name]:
		// Only a control plane is sure to have a new image, and so to try it.
		case r.Lenient && workload.ControlPlane(n):
			first = append(first, n.Name)
		default:
			rest = append(rest, n.Name)
		}
	}
	ready := slices.Concat(first, rest)
	if atOnce {
		return ready, replace(ctx, r, ready)
	}
	for size := 1; len(touched) < len(ready) && err == nil; size = max(len(ready)/10, 1) {
		batch := ready[len(touched):min(len(touched)+size, len(ready))]
		touched, err = append(touched, batch...), replace(ctx, r, batch)
	}
	return touched, err
}

// replace deletes the old pods on those nodes, and waits for their successors.
func replace(ctx context.Context, r workload.Rollout, nodes []string) error {
	return health.Await(ctx, func(ctx context.Context) error {
		pods, err := r.Pods(ctx)
		if err != nil {
			return err
		}
		on := map[string][]workload.Pod{}
		for _, p := range slices.DeleteFunc(pods, workload.Pod.Ending) {
			on[p.Spec.NodeName] = append(on[p.Spec.NodeName], p)
		}
		for _, node := range nodes {
			trouble := replaceOn(ctx, r, node, on[node])
			if _, fatal := errors.AsType[health.Fatal](trouble); fatal {
				return trouble
			}
			err = cmp.Or(err, trouble)
		}
		return err
	})
}

func replaceOn(ctx context.Context, r workload.Rollout, node string, pods []workload.Pod) error {
	if len(pods) > 0 && r.New(pods[0]) {
		_, err := r.Check(ctx, pods[0])
		return err
	}
	if len(pods) > 0 {
		if err := r.Client.Delete(ctx, pods[0].Path()); err != nil {
			return err
		}
	}
	if _, away, err := r.Node(ctx, node); away || err != nil {
		return err
	}
	return fmt.Errorf("it has not started on %s", node)
}
