// Package coredns adjusts the CoreDNS that kubeadm installs.
package coredns

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/cluster/workload"
	"github.com/kiln/kiln/manifests"
)

const (
	deploymentPath = "/apis/apps/v1/namespaces/kube-system/deployments/coredns"
	configPath     = "/api/v1/namespaces/kube-system/configmaps/coredns"
	// heldBack is "true" on a Deployment whose second replica waits for a second node.
	heldBack = "kiln/held-back"
	// adjusted marks a Corefile that is no longer kubeadm's.
	adjusted = "kiln/adjusted"
)

type deployment struct {
	kube.ObjectMeta `json:"metadata"`
	Spec            struct {
		Replicas int `json:"replicas"`
	} `json:"spec"`
}

var nameserver = regexp.MustCompile(`(?m)^nameserver\s`)

// Adjust is for a new cluster, before its first node is Ready. It applies the
// settings, and holds back the second replica, which would share the first one's
// node and die with it.
func Adjust(ctx context.Context, c *kube.Client, d manifests.DNS, resolvConf []byte) error {
	if err := scale(ctx, c, 1, "true"); err != nil {
		return err
	}
	if d.Address.IsValid() {
		if err := serveAt(ctx, c, d.Address); err != nil {
			return fmt.Errorf("giving CoreDNS its address: %w", err)
		}
	}
	config, err := kube.Get[workload.ConfigMap](ctx, c, configPath)
	// On an etcd that kubeadm does not run, an earlier candidate may have been here.
	if err != nil || config.Annotations[adjusted] != "" {
		return err
	}
	text, err := corefile(config.Data["Corefile"], d, nameserver.Match(resolvConf))
	if err == nil && text != config.Data["Corefile"] {
		err = setCorefile(ctx, c, text)
	}
	if err != nil {
		return fmt.Errorf("configuring CoreDNS: %w", err)
	}
	return nil
}

func setCorefile(ctx context.Context, c *kube.Client, text string) error {
	meta := kube.ObjectMeta{Annotations: map[string]string{adjusted: "true"}}
	return kube.Patch(ctx, c, configPath, workload.ConfigMap{ObjectMeta: meta, Data: map[string]string{"Corefile": text}})
}

// RunsOn reports whether a Node would take a replica.
func RunsOn(n kube.Node) bool {
	return n.Ready() && !slices.ContainsFunc(n.Spec.Taints, func(t kube.Taint) bool {
		return t.Effect != "PreferNoSchedule" && t.Key != "node-role.kubernetes.io/control-plane"
	})
}

// Release starts the replica that Adjust held back, once. After that the count is the operator's.
func Release(ctx context.Context, c *kube.Client) error {
	d, err := kube.Get[deployment](ctx, c, deploymentPath)
	if kube.IsNotFound(err) || err == nil && d.Annotations[heldBack] != "true" {
		return nil
	}
	if err != nil {
		return err
	}
	return scale(ctx, c, max(d.Spec.Replicas, 2), "false")
}

func scale(ctx context.Context, c *kube.Client, replicas int, held string) error {
	var d deployment
	d.Annotations, d.Spec.Replicas = map[string]string{heldBack: held}, replicas
	if err := kube.Patch(ctx, c, deploymentPath, d); err != nil {
		return fmt.Errorf("scaling CoreDNS: %w", err)
	}
	return nil
}
