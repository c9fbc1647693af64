package join

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

var dnsName = regexp.MustCompile(`^[a-z0-9_]([-a-z0-9_]*)(\.[-a-z0-9_]+)*$`)

// errShared leaves a request open. Either Node may be lying, or a cloud may give both one public address.
var errShared = errors.New("another Node lists it too")

// normal is how clients compare a name or an address.
func normal(host string) string {
	if address, err := netip.ParseAddr(host); err == nil {
		return address.Unmap().String()
	}
	return strings.TrimSuffix(strings.ToLower(host), ".")
}

// hosts knows whose the names and addresses are, for one pass over the requests.
type hosts struct {
	o protocol.DesiredState
	// api holds those of the API, of all control planes.
	api []string
	// admitted and listed name the nodes that have a host by their record, and by their Node's status. They are read at need.
	admitted, listed map[string][]string
}

func newHosts(o protocol.DesiredState) *hosts {
	h := &hosts{o: o, api: kubeadm.APIServerHosts(o)}
	for _, cp := range o.ControlPlanes {
		h.api = append(h.api, cp.Name, cp.Address.String(), cp.Access.String())
	}
	for i := range h.api {
		h.api[i] = normal(h.api[i])
	}
	return h
}

func (h *hosts) read(ctx context.Context, c *kube.Client) error {
	if h.listed != nil {
		return nil
	}
	maps, errMaps := kube.List[configMap](ctx, c, strings.TrimSuffix(records, "/"))
	all, err := kube.List[kube.Node](ctx, c, strings.TrimSuffix(nodes, "/"))
	if err := errors.Join(errMaps, err); err != nil {
		return err
	}
	h.admitted, h.listed = map[string][]string{}, map[string][]string{}
	for _, m := range maps {
		if a := (protocol.Admission{}); json.Unmarshal([]byte(m.Data[recordKey]), &a) == nil {
			h.admitted[a.Address.String()] = append(h.admitted[a.Address.String()], a.Name)
			h.admitted[a.Name] = append(h.admitted[a.Name], a.Name)
		}
	}
	for _, n := range all {
		h.admitted[n.Name] = append(h.admitted[n.Name], n.Name)
		for _, a := range n.Status.Addresses {
			h.listed[normal(a.Address)] = append(h.listed[normal(a.Address)], n.Name)
		}
	}
	return nil
}

// check says why a node's kubelet may not serve under all of the names and addresses.
func (h *hosts) check(a protocol.Admission, asked []string) (refusal error) {
	for _, host := range asked {
		err := h.checkOne(a, normal(host))
		if err != nil && (refusal == nil || errors.Is(refusal, errShared)) {
			refusal = fmt.Errorf("%s may not have %q: %w", a.Name, host, err)
		}
	}
	return refusal
}

func (h *hosts) checkOne(a protocol.Admission, host string) error {
	own := host == a.Name || host == a.Address.String()
	// A control plane could sign for the API anyway.
	signs := a.Name == h.o.Machine.Name || slices.ContainsFunc(h.o.ControlPlanes, func(p protocol.Peer) bool { return p.Name == a.Name })
	other := func(name string) bool { return name != "" && name != a.Name }
	switch {
	case own && (signs || !slices.Contains(h.api, host)):
		return nil
	case !signs && (slices.Contains(h.api, host) || h.servedByAPI(host)):
		return errors.New("the API server goes by it")
	case h.o.Cluster.CloudProvider == "":
		return errors.New("it was not admitted with that")
	case h.clusterOwn(host):
		return errors.New("it is no machine's")
	case other(h.o.Declared[host]), slices.ContainsFunc(h.admitted[host], other),
		slices.ContainsFunc(slices.Concat(h.o.Etcd, h.o.Balancers), func(p protocol.Peer) bool { return other(p.Name) && (p.Name == host || p.Address.String() == host) }):
		return errors.New("it is another machine's")
	case !slices.Contains(h.listed[host], a.Name):
		return errors.New("its Node does not list that")
	case slices.ContainsFunc(h.listed[host], other):
		return errShared
	}
	return nil
}

func (h *hosts) servedByAPI(host string) bool {
	_, parent, _ := strings.Cut(host, ".")
	return slices.Contains(h.api, "*."+parent) || manifests.Manifest{Cluster: h.o.Cluster, Secrets: h.o.Secrets}.ServesOwnCertificate(host)
}

// clusterOwn is true of what a pod or a Service may go by, and of what is no name of one host.
func (h *hosts) clusterOwn(host string) bool {
	n := h.o.Cluster.Network
	if address, err := netip.ParseAddr(host); err == nil {
		return !address.IsGlobalUnicast() || h.o.Cluster.GivesToServices(address) ||
			n.Pods.Contains(address) || n.Services.Contains(address) || n.IPv6.Pods.Contains(address) || n.IPv6.Services.Contains(address)
	}
	return !dnsName.MatchString(host) || slices.ContainsFunc([]string{".svc", ".pod", ".localhost", "." + n.DNSDomain}, func(end string) bool { return strings.HasSuffix("."+host, end) })
}
