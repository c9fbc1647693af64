package kube

import (
	"context"
	"time"
)

// TryWrite proves that the cluster stores what it is given, which /readyz does not. It renews one small Lease.
func TryWrite(ctx context.Context, c *Client) error {
	const name, microTime = "kiln-write-probe", "2006-01-02T15:04:05.000000Z"
	type lease struct {
		TypeMeta
		ObjectMeta `json:"metadata"`
		Spec       map[string]string `json:"spec"`
	}
	return Apply(ctx, c, "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/"+name, lease{
		TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"}, ObjectMeta{Name: name}, map[string]string{"renewTime": time.Now().UTC().Format(microTime)},
	})
}
