package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/change"
	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/containerd"
	"github.com/kiln/kiln/bootstrap/node/daemons"
	"github.com/kiln/kiln/bootstrap/node/health"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/node/networkd"
	"github.com/kiln/kiln/bootstrap/node/revocation"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
)

// stepPlanner says how each part of a real machine takes up new settings.
type stepPlanner struct {
	status  *control.Status
	serving control.Input[bool]
	image   osimage.Contents
}

// plan renders everything before anything is touched, and leaves out the parts that would come out as they are.
func (p stepPlanner) plan(ctx context.Context, old, next protocol.DesiredState) (steps []step, err error) {
	r := kubeadm.Renderer{DesiredState: next, Image: p.image}
	for _, part := range change.Behind(old.Parts, next.Parts) {
		s := step{part: part}
		switch {
		case part == protocol.PartResolver:
			s.activate = func(ctx context.Context, o protocol.DesiredState) error {
				return host.SetResolver(ctx, o.Machine.Network.Nameservers, o.Machine.Network.SearchDomains)
			}
		case part == protocol.PartClock:
			s.activate = func(ctx context.Context, o protocol.DesiredState) error {
				return networkd.SetTimeServers(ctx, o.Machine.Network.TimeServers)
			}
		case part == protocol.PartContainerd:
			s.activate = p.containerdRestarter()
		case part == protocol.PartKubelet:
			if s.files, err = r.Kubelet(ctx); !onDisk(s.files) || !maps.Equal(old.ProxyEnvironment(), next.ProxyEnvironment()) {
				s.activate = p.kubeletRestarter()
			}
		case part == protocol.PartCertificate:
			s.files = kubeadm.Files{}
			s.files[apiServerFile.Path], err = apiServerFile.ForHosts(kubeadm.APIServerHosts(next), time.Now(), next.Cluster.Life())
			s.activate = func(context.Context, protocol.DesiredState) error { return nil } // The API server watches the file.
		case part == protocol.PartEtcd && len(next.Etcd) > 0:
			s.activate = func(ctx context.Context, o protocol.DesiredState) error {
				var healthy health.Probe
				if !next.ApplyStep.Mending {
					healthy = daemons.EtcdHealthy
				}
				return health.Unit(ctx, "etcd.service", daemons.Etcd(o).Ensure, healthy)
			}
		default:
			s, err = p.staticPodStep(ctx, r, part)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", part, err)
		}
		if s.activate != nil {
			steps = append(steps, s)
		}
	}
	return steps, nil
}

func onDisk(files kubeadm.Files) bool {
	for path, want := range files {
		if text, err := os.ReadFile(path); err != nil || !bytes.Equal(text, want) {
			return false
		}
	}
	return true
}

func (p stepPlanner) staticPodStep(ctx context.Context, r kubeadm.Renderer, part protocol.Part) (step, error) {
	s, name, asked := step{part: part, files: kubeadm.Files{}}, string(part), r.DesiredState.ApplyStep
	manifest, err := r.StaticPod(ctx, name)
	if err != nil {
		return s, err
	}
	read, err := kubeadm.FilesReadBy(name, r.DesiredState)
	if err != nil {
		return s, err
	}
	path := kubeadm.ManifestPath(name)
	if running, err := os.ReadFile(path); err == nil && health.SamePod(running, manifest) && onDisk(read) {
		return s, nil
	}
	if part == protocol.PartAPIServer {
		maps.Copy(s.files, read)
	}
	s.activate = func(ctx context.Context, _ protocol.DesiredState) error {
		if part == protocol.PartAPIServer {
			if err := revocation.Refresh(); err != nil {
				return err
			}
		}
		if err := health.StaticPod(ctx, name, path, !asked.Mending); err != nil || asked.Mending {
			return err
		}
		if part != protocol.PartEtcd && part != protocol.PartAPIServer {
			return nil
		}
		// As the other nodes see it, and so that the next machine finds this one's report true.
		ctx, cancel := context.WithTimeoutCause(ctx, 2*control.Resync, fmt.Errorf("leaves no ready API server on port %d", protocol.APIPort))
		defer cancel()
		_, err := p.serving.Await(ctx, isTrue)
		return err
	}
	s.files[path], err = health.Mark(manifest, strconv.FormatUint(asked.Number, 10))
	return s, err
}

// containerdRestarter asks of a pod network that works now that it does so again.
func (p stepPlanner) containerdRestarter() func(context.Context, protocol.DesiredState) error {
	wasReady := p.status.Report.Get().Phase == protocol.PhaseReady
	return func(ctx context.Context, o protocol.DesiredState) error {
		start := func(ctx context.Context) error { return containerd.Start(ctx, p.image, o) }
		err := health.Unit(ctx, "containerd.service", start, func(ctx context.Context) error { return runtimeServes(ctx, wasReady) })
		if image := o.Machine.Containerd.SandboxImage; err == nil && image != "" && host.Run(ctx, "crictl", "inspecti", image) != nil {
			// Otherwise only the next pod would show that there is no such image.
			if err = host.Run(ctx, "crictl", "pull", image); err != nil {
				err = fmt.Errorf("could start no pod: %w", err)
			}
		}
		return err
	}
}

func runtimeServes(ctx context.Context, withNetwork bool) error {
	var info struct {
		Status struct {
			Conditions []struct {
				Type, Message string
				Status        bool
			}
		}
	}
	// containerd runs on when its CRI plugin has refused the configuration.
	out, err := host.Command{Args: []string{"crictl", "--timeout", "30s", "info"}}.Output(ctx)
	if err != nil {
		return health.Fatal{Cause: "does not serve the kubelet: " + err.Error()}
	}
	if err := json.Unmarshal(out, &info); err != nil {
		return err
	}
	for _, c := range info.Status.Conditions {
		if withNetwork && c.Type == "NetworkReady" && !c.Status {
			return errors.New(c.Message)
		}
	}
	return nil
}

// kubeletRestarter asks of a Node that is Ready now that it is so again.
func (p stepPlanner) kubeletRestarter() func(context.Context, protocol.DesiredState) error {
	wasReady := p.status.Report.Get().Phase == protocol.PhaseReady
	return func(ctx context.Context, o protocol.DesiredState) error {
		var healthy health.Probe
		if since := time.Now(); wasReady {
			healthy = func(ctx context.Context) error { return p.kubeletReports(ctx, o.Machine.Name, since) }
		}
		return health.Unit(ctx, kubeletUnit, func(ctx context.Context) error { return host.Systemctl(ctx, "restart", kubeletUnit) }, healthy)
	}
}

// kubeletReports looks at the lease too, since a Node whose kubelet is mute stays Ready for most of a minute.
func (p stepPlanner) kubeletReports(ctx context.Context, name string, since time.Time) error {
	c, err := connect(kubeadm.KubeletConf)
	if err != nil {
		return err
	}
	defer c.Close()
	lease, err := kube.Get[struct{ Spec struct{ RenewTime time.Time } }](ctx, c, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/"+name)
	switch r := p.status.Report.Get(); {
	case err != nil:
		return err
	case lease.Spec.RenewTime.Before(since):
		return errors.New("it does not report to the API server")
	case r.Phase != protocol.PhaseReady:
		return errors.New(r.Detail)
	}
	return nil
}
