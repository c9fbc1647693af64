package agent

import (
	"context"
	"maps"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/balancer"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
	"github.com/kiln/kiln/bootstrap/node/containerd"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// apiProber says whether this control plane's own API server is ready.
type apiProber struct {
	status  *control.Status
	desired desiredInput
	serving *control.Value[bool]

	probe balancer.Probe
}

func (p apiProber) Run(ctx context.Context) {
	p.status.Keep(ctx, "probing the API server", probeInterval, func(ctx context.Context) error {
		serving := p.probe(ctx, ownAPI(p.desired.Get())) == balancer.Ready
		p.serving.Set(serving)
		p.status.Report.Update(func(r *protocol.Report) { r.Serving = serving })
		return nil
	})
}

func ownAPI(o protocol.DesiredState) string {
	return netip.AddrPortFrom(o.Machine.IP, protocol.APIPort).String()
}

// writeSecrets gives a running API server its renewed certificates and files.
func (h hostSettings) writeSecrets(context.Context) error {
	h.changing.Lock()
	defer h.changing.Unlock()
	files, err := kubeadm.SecretFiles(h.desired.Get())
	if err != nil {
		return err
	}
	return files.Write()
}

// administrator starts the controllers that work inside the cluster, once it has the rights to.
type administrator struct {
	status      *control.Status
	controllers func(admin *kube.Client) control.List

	connect func() (*kube.Client, error)
	install func(context.Context, *kube.Client) error
}

func (a administrator) Run(ctx context.Context) {
	var admin *kube.Client
	if a.status.Until(ctx, "it cannot do the cluster's work with "+kubeadm.AdminConf, func(ctx context.Context) (err error) {
		// Read at each try, since an operator may have mended the file.
		if admin, err = a.connect(); err != nil {
			return err
		}
		if err = a.install(ctx, admin); err != nil {
			admin.Close()
		}
		return err
	}) == nil {
		a.controllers(admin).Run(ctx)
	}
}

func installRights(ctx context.Context, admin *kube.Client, plugin manifests.Plugin) error {
	runtimes, err := containerd.Runtimes(os.DirFS(containerd.RuntimesDir))
	if err == nil && plugin == manifests.PluginBuiltin {
		err = join.AllowPolicies(ctx, admin)
	}
	if err != nil {
		return err
	}
	return join.Install(ctx, admin, slices.Sorted(maps.Keys(runtimes)))
}

// approver answers the nodes' certificate requests.
type approver struct {
	status *control.Status
	admin  *kube.Client
	// recorded is there since a request can come before its admission does.
	recorded control.Trigger

	approve func(context.Context, *kube.Client, []join.Request) error
}

func (a approver) Run(ctx context.Context) {
	var open control.Value[[]join.Request]
	go watch(ctx, a.status, "watching certificate requests", a.admin, join.RequestsPath, func(all []join.Request) error {
		open.Set(join.Open(all))
		return nil
	})
	a.status.Keep(ctx, "approving certificates", 10*time.Second, func(ctx context.Context) error {
		return a.approve(ctx, a.admin, open.Get())
	}, &open, a.recorded)
}

func isTrue(b bool) bool { return b }
