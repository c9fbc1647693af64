// Package kubeproxy changes the configuration of the kube-proxy that kubeadm installs.
package kubeproxy

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/health"
)

const (
	configPath = "/api/v1/namespaces/kube-system/configmaps/kube-proxy"
	configKey  = "config.conf"
	podsPath   = "/api/v1/namespaces/kube-system/pods"
	selector   = "?labelSelector=k8s-app%3Dkube-proxy"
)

type configMap struct {
	Data map[string]string `json:"data"`
}

type pod struct {
	kube.ObjectMeta `json:"metadata"`
	Spec            struct{ NodeName string }
	Status          struct {
		ContainerStatuses []struct {
			Ready        bool
			RestartCount int
		}
	}
}

// Change takes the configuration out of kubeadm's objects, and restarts the pods: one, and then a
// tenth at a time. It does so itself, since the DaemonSet's own update stops at a node that is off,
// and takes a pod that is about to fail for a ready one. After a failure, undo puts the old one back.
func Change(ctx context.Context, c *kube.Client, objects []byte) (undo func(context.Context) error, err error) {
	wanted, err := kube.FromYAML[configMap](objects, "ConfigMap")
	if err != nil {
		return nil, err
	}
	old, err := kube.Get[configMap](ctx, c, configPath)
	if err != nil {
		return nil, err
	}
	all, err := kube.List[kube.Node](ctx, c, "/api/v1/nodes")
	if err != nil {
		return nil, err
	}
	var ready, others, touched []string
	for _, n := range all {
		if n.Ready() {
			ready = append(ready, n.Name)
		} else {
			others = append(others, n.Name)
		}
	}
	configure := func(ctx context.Context, from configMap) error {
		return kube.Patch(ctx, c, configPath, configMap{map[string]string{configKey: from.Data[configKey]}})
	}
	undo = func(ctx context.Context) error {
		if err := configure(ctx, old); err != nil {
			return err
		}
		return replace(ctx, c, touched, true)
	}
	if err := configure(ctx, wanted); err != nil {
		return undo, err
	}
	for size := 1; len(touched) < len(ready); size = max(len(ready)/10, 1) {
		batch := ready[len(touched):min(len(touched)+size, len(ready))]
		touched = append(touched, batch...)
		if err := replace(ctx, c, batch, true); err != nil {
			return undo, err
		}
	}
	return undo, replace(ctx, c, others, false)
}

// replace deletes the pods on those nodes, and may wait for their successors.
func replace(ctx context.Context, c *kube.Client, nodes []string, wait bool) error {
	list := func(ctx context.Context) ([]pod, error) {
		pods, err := kube.List[pod](ctx, c, podsPath+selector)
		return slices.DeleteFunc(pods, func(p pod) bool { return !slices.Contains(nodes, p.Spec.NodeName) }), err
	}
	old, err := list(ctx)
	for _, p := range old {
		err = errors.Join(err, c.Delete(ctx, podsPath+"/"+p.Name))
	}
	if err != nil || !wait || len(old) == 0 {
		return err
	}
	return health.Await(ctx, func(ctx context.Context) error {
		pods, err := list(ctx)
		if err != nil {
			return err
		}
		for _, was := range old {
			i := slices.IndexFunc(pods, func(p pod) bool { return p.Spec.NodeName == was.Spec.NodeName && p.UID != was.UID })
			if i >= 0 && len(pods[i].Status.ContainerStatuses) > 0 {
				status := pods[i].Status.ContainerStatuses[0]
				if status.RestartCount > 0 {
					return health.PodExited(ctx, c, podsPath+"/"+pods[i].Name)
				}
				if status.Ready {
					continue
				}
			}
			// A node that has gone meanwhile starts the new pod when it is back.
			n, errNode := kube.Get[kube.Node](ctx, c, "/api/v1/nodes/"+was.Spec.NodeName)
			if !kube.IsNotFound(errNode) && (errNode != nil || n.Ready()) {
				err = fmt.Errorf("it has not started on %s", was.Spec.NodeName)
			}
		}
		return err
	})
}
