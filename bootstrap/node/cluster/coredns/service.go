package coredns

import (
	"context"
	"net/netip"

	"github.com/kiln/kiln/bootstrap/kube"
)

const servicesPath = "/api/v1/namespaces/kube-system/services/"

type service struct {
	kube.TypeMeta
	kube.ObjectMeta `json:"metadata"`
	Spec            struct {
		ClusterIP netip.Addr        `json:"clusterIP"`
		Selector  map[string]string `json:"selector"`
		Ports     []struct {
			Name     string `json:"name"`
			Port     int    `json:"port"`
			Protocol string `json:"protocol"`
		} `json:"ports"`
	} `json:"spec"`
}

// serveAt adds a second Service for the same pods. kubeadm's own stays where it
// is, since every kubeadm upgrade would try to move it back.
func serveAt(ctx context.Context, c *kube.Client, address netip.Addr) error {
	s, err := kube.Get[service](ctx, c, servicesPath+"kube-dns")
	if err != nil || s.Spec.ClusterIP == address {
		return err
	}
	s.ObjectMeta, s.Spec.ClusterIP = kube.ObjectMeta{Name: "cluster-dns"}, address
	return kube.Apply(ctx, c, servicesPath+s.Name, s)
}
