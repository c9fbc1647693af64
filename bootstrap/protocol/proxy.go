package protocol

import (
	"net/url"
	"slices"
	"strings"

	"github.com/kiln/kiln/manifests"
)

// ProxyEnvironment returns the variables that send a program through the
// cluster's proxy for all but the cluster itself. Without a proxy it is empty.
func (o DesiredState) ProxyEnvironment() map[string]string {
	proxy := o.Cluster.Proxy
	env := map[string]string{}
	for name, text := range map[string]string{"HTTP_PROXY": proxy.HTTP, "HTTPS_PROXY": proxy.HTTPS} {
		if u, err := url.Parse(text); text != "" && err == nil {
			if proxy.Username != "" {
				u.User = url.UserPassword(proxy.Username, o.Secrets.Password(proxy.Password))
			}
			env[name], env["NO_PROXY"] = u.String(), strings.Join(o.noProxy(), ",")
		}
	}
	return env
}

// noProxy names no other node, since a change of the list restarts containerd.
// A node dials its peers only through its loopback balancer.
func (o DesiredState) noProxy() []string {
	n := o.Cluster.Network
	list := []string{"localhost", "127.0.0.0/8", "::1", o.Machine.Name, o.Machine.IP.String(), ".svc", "." + n.DNSDomain, n.Pods.String(), n.Services.String()}
	for _, name := range []string{o.Cluster.Endpoint.Address, o.Cluster.Endpoint.PublicName} {
		if name != "" {
			list = append(list, manifests.HostOf(name))
		}
	}
	return slices.Concat(list, o.Cluster.Proxy.NoProxy)
}
