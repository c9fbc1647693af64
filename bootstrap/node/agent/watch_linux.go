package agent

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/cluster/coredns"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/node/podnet"
	"github.com/kiln/kiln/bootstrap/pki"
)

const apiEndpoints = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices?fieldSelector=metadata.name%3Dkubernetes"

// node is the little that kiln-boot acts on, so that a Node's other changes wake nothing.
type node struct {
	podnet.Member
	name string
	// These two are set for this node alone. trouble is why it is not Ready.
	bootID, trouble string
}

type endpointSlice struct {
	kube.ObjectMeta `json:"metadata"`
	Endpoints       []struct {
		Addresses []string `json:"addresses"`
	} `json:"endpoints"`
	Ports []struct {
		Port int `json:"port"`
	} `json:"ports"`
}

// watchCluster follows the Nodes and the API servers under kiln-boot's own
// certificate, which it renews when two thirds of its life have passed.
func (a *agent) watchCluster(ctx context.Context) {
	for ctx.Err() == nil {
		var reader *kube.Client
		var renew time.Time
		if a.until(ctx, "getting a cluster certificate", func(ctx context.Context) (err error) {
			reader, renew, err = a.reader(ctx)
			return err
		}) != nil {
			return
		}
		watching, stop := context.WithDeadline(ctx, renew)
		var wg sync.WaitGroup
		wg.Go(func() { a.watchNodes(watching, reader) })
		watch(watching, a, "watching API servers", reader, apiEndpoints, a.sawEndpoints)
		wg.Wait()
		stop()
		reader.Close()
	}
}

// watchNodes rides out the moment that it takes to reach another API server.
func (a *agent) watchNodes(ctx context.Context, c *kube.Client) {
	const task, grace = "watching Nodes", 10 * time.Second
	var lost time.Time
	kube.Watch(ctx, c, "/api/v1/nodes", func(all []kube.Node) {
		lost = time.Time{}
		a.sawNodes(all)
		a.blind.set(false)
		a.outcome(task, nil)
	}, func(err error) {
		if lost.IsZero() {
			lost = time.Now()
		}
		a.blind.set(time.Since(lost) > grace)
		a.outcome(task, err)
	})
}

// watch is kube.Watch with its failures shown under the task's name.
func watch[T kube.Object](ctx context.Context, a *agent, task string, c *kube.Client, path string, changed func([]T) error) {
	kube.Watch(ctx, c, path, func(all []T) { a.outcome(task, changed(all)) }, func(err error) { a.outcome(task, err) })
}

func (a *agent) reader(ctx context.Context) (c *kube.Client, renew time.Time, err error) {
	if renew = renewalTime(a.memory.get().Reader); time.Now().After(renew) {
		err := a.requestReader(ctx)
		if err != nil && expired(a.memory.get().Reader, time.Now()) {
			return nil, renew, err
		}
		// The old certificate serves until a renewal succeeds.
		a.outcome("renewing the cluster certificate", err)
		if renew = renewalTime(a.memory.get().Reader); time.Now().After(renew) {
			renew = time.Now().Add(resync)
		}
	}
	f := a.memory.get()
	certificate, err := f.Reader.TLS()
	if err != nil {
		return nil, renew, err
	}
	c, err = kube.New(kube.Config{Server: "https://" + kubeadm.Endpoint, CA: []byte(f.ClusterCA), Certificate: *certificate})
	return c, renew, err
}

// renewalTime is the zero time when there is no certificate.
func renewalTime(p pki.Pair) time.Time {
	c, err := pki.ParseCertificate(p.Certificate)
	if err != nil {
		return time.Time{}
	}
	return c.NotAfter.Add(-c.NotAfter.Sub(c.NotBefore) / 3)
}

func (a *agent) requestReader(ctx context.Context) error {
	kubelet, err := connect(kubeadm.KubeletConf)
	if err != nil {
		return err
	}
	defer kubelet.Close()
	key, keyPEM, err := newKey()
	if err != nil {
		return err
	}
	certificate, err := join.RequestReader(ctx, kubelet, a.orders.get().Machine.Name, key)
	if err != nil {
		return err
	}
	return a.memory.remember(func(f *facts) { f.Reader = pki.Pair{Certificate: string(certificate), Key: keyPEM} })
}

func (a *agent) sawNodes(all []kube.Node) {
	self := a.orders.get().Machine.Name
	nodes := make([]node, len(all))
	for i, from := range all {
		n := &nodes[i]
		n.name = from.Name
		// One that has no address or subnet yet keeps the zero value, and gets no route.
		n.Address, _ = netip.ParseAddr(from.InternalIP())
		if len(from.Spec.PodCIDRs) > 0 {
			n.Subnet, _ = netip.ParsePrefix(from.Spec.PodCIDRs[0])
		}
		if len(from.Spec.PodCIDRs) > 1 {
			n.Subnet6, _ = netip.ParsePrefix(from.Spec.PodCIDRs[1])
		}
		if n.name == self {
			n.bootID = from.Status.NodeInfo.BootID
			if !from.Ready() {
				n.trouble = cmp.Or(from.Status.Conditions.Get("Ready").Message, "the Node is not Ready")
			}
		}
	}
	a.nodes.set(nodes)
	a.dnsFits.set(coredns.Fits(all))
	a.unlabelled.set(join.Unlabelled(all))
}

func (a *agent) sawEndpoints(all []endpointSlice) error {
	var servers []string
	for _, slice := range all {
		for _, port := range slice.Ports {
			for _, e := range slice.Endpoints {
				for _, address := range e.Addresses {
					servers = append(servers, net.JoinHostPort(address, strconv.Itoa(port.Port)))
				}
			}
		}
	}
	if len(servers) == 0 {
		return nil
	}
	slices.Sort(servers)
	return a.memory.remember(func(f *facts) { f.APIServers = servers })
}
