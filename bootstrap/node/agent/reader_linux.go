package agent

import (
	"context"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/pki"
)

const apiEndpoints = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices?fieldSelector=metadata.name%3Dkubernetes"

// watcher follows something in the cluster until its context ends.
type watcher func(context.Context, *kube.Client)

// clusterReader runs watchers under kiln-boot's own certificate, which it renews when two thirds of its life have passed.
type clusterReader struct {
	status   *control.Status
	memory   *memory
	watchers []watcher

	request func(ctx context.Context, node string) (pki.Pair, error)
}

func (r clusterReader) Run(ctx context.Context) {
	for ctx.Err() == nil {
		var reader *kube.Client
		var renew time.Time
		serial := r.memory.Get().DesiredState.Serial
		if r.status.Until(ctx, "getting a cluster certificate", func(ctx context.Context) (err error) {
			reader, renew, err = r.connect(ctx)
			return err
		}) != nil {
			return
		}
		current, done := r.memory.While(ctx, func(f facts) bool { return f.DesiredState.Serial == serial }, nil)
		watching, stop := context.WithDeadline(current, renew)
		var wg sync.WaitGroup
		for _, watch := range r.watchers {
			wg.Go(func() { watch(watching, reader) })
		}
		wg.Wait()
		stop()
		done()
		reader.Close()
	}
}

func (r clusterReader) connect(ctx context.Context) (c *kube.Client, renew time.Time, err error) {
	if renew = r.due(); !time.Now().Before(renew) {
		pair, err := r.request(ctx, r.memory.Get().DesiredState.Machine.Name)
		if err == nil {
			err = r.memory.remember(func(f *facts) { f.Reader = pair })
		}
		if err != nil && expired(r.memory.Get().Reader, time.Now()) {
			return nil, renew, err
		}
		// The old certificate serves until a renewal succeeds.
		r.status.Outcome("renewing the cluster certificate", err)
		if renew = r.due(); !time.Now().Before(renew) {
			renew = time.Now().Add(control.Resync)
		}
	}
	f := r.memory.Get()
	certificate, err := f.Reader.TLS()
	if err != nil {
		return nil, renew, err
	}
	c, err = kube.New(kube.Config{Server: "https://" + kubeadm.Endpoint, CA: []byte(f.ClusterCA), Certificate: *certificate})
	return c, renew, err
}

// due is at once for a certificate without the serial that the node's name needs.
func (r clusterReader) due() time.Time {
	f := r.memory.Get()
	if serialOf(pki.ParseCertificate(f.Reader.Certificate)) < f.DesiredState.Serial {
		return time.Time{}
	}
	return renewalTime(f.Reader)
}

// renewalTime is the zero time when there is no certificate.
func renewalTime(p pki.Pair) time.Time {
	c, err := pki.ParseCertificate(p.Certificate)
	if err != nil {
		return time.Time{}
	}
	return c.NotAfter.Add(-c.NotAfter.Sub(c.NotBefore) / 3)
}

func requestReader(ctx context.Context, node string) (pki.Pair, error) {
	kubelet, err := connect(kubeadm.KubeletConf)
	if err != nil {
		return pki.Pair{}, err
	}
	defer kubelet.Close()
	key, keyPEM, err := newKey()
	if err != nil {
		return pki.Pair{}, err
	}
	certificate, err := join.RequestReader(ctx, kubelet, node, key)
	return pki.Pair{Certificate: string(certificate), Key: keyPEM}, err
}

// watch is kube.Watch with its failures shown under the task's name.
func watch[T kube.Object](ctx context.Context, status *control.Status, task string, c *kube.Client, path string, changed func([]T) error) {
	kube.Watch(ctx, c, path, func(all []T) { status.Outcome(task, changed(all)) }, func(err error) { status.Outcome(task, err) })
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

// apiServerList remembers the API servers that the cluster lists.
type apiServerList struct {
	status *control.Status
	memory *memory
}

func (l apiServerList) watch(ctx context.Context, c *kube.Client) {
	watch(ctx, l.status, "watching API servers", c, apiEndpoints, l.saw)
}

func (l apiServerList) saw(all []endpointSlice) error {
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
	return l.memory.remember(func(f *facts) { f.APIServers = servers })
}
