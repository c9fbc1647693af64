package agent

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/balancer"
	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/cluster/coredns"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
	"github.com/kiln/kiln/bootstrap/node/containerd"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// runControlPlane does a committed control plane's work for the other nodes.
func (a *agent) runControlPlane(ctx context.Context) {
	if a.until(ctx, "opening the API port", func(ctx context.Context) error { return host.Nft(ctx, openAPI+endDetour) }) != nil {
		return
	}
	go a.keep(ctx, "probing the API server", probeInterval, func(ctx context.Context) error {
		own := netip.AddrPortFrom(a.orders.get().Machine.IP, protocol.APIPort)
		serving := a.probe(ctx, own.String()) == balancer.Ready
		a.serving.set(serving)
		a.report.update(func(r *protocol.Report) { r.Serving = serving })
		return nil
	})
	go a.keep(ctx, "renewing the API server's secrets", resync, a.followSecrets, &a.orders)
	if a.orders.get().Cluster.Endpoint.Mode == manifests.EndpointVIP {
		go a.keep(ctx, "keeping the virtual IP", resync, a.ensureKeepalived, &a.orders, &a.serving)
	}
	if _, err := a.serving.await(ctx, isTrue); err != nil {
		return
	}

	var admin *kube.Client
	if a.until(ctx, "installing Kiln's rights", func(ctx context.Context) error {
		runtimes, err := containerd.Runtimes(os.DirFS(containerd.RuntimesDir))
		if err == nil && admin == nil {
			admin, err = connect(kubeadm.AdminConf)
		}
		if err != nil {
			return err
		}
		return join.Install(ctx, admin, slices.Sorted(maps.Keys(runtimes)))
	}) != nil {
		return
	}

	go a.runAddons(ctx, admin)
	go a.removeNodes(ctx, admin)
	go a.sendSnapshots(ctx)
	go a.doUpgradeJobs(ctx, admin)

	// A request can come before its admission is recorded, so open ones are judged again.
	var requests value[[]join.Request]
	var recorded value[int]
	go watch(ctx, a, "watching certificate requests", admin, join.RequestsPath, func(all []join.Request) error {
		requests.set(join.Open(all))
		return nil
	})
	go a.keep(ctx, "approving certificates", 10*time.Second, func(ctx context.Context) error {
		return join.Approve(ctx, admin, requests.get())
	}, &requests, &recorded)
	go a.keep(ctx, "labelling Nodes", resync, func(ctx context.Context) error {
		return join.Label(ctx, admin, a.unlabelled.get())
	}, &a.unlabelled)
	go func() {
		if _, err := a.dnsFits.await(ctx, isTrue); err == nil {
			_ = a.until(ctx, "spreading DNS", func(ctx context.Context) error { return coredns.Release(ctx, admin) })
		}
	}()

	done := map[string]protocol.TaskResult{}
	a.keep(ctx, "admitting nodes", resync, func(ctx context.Context) error {
		defer recorded.update(func(n *int) { *n++ })
		return a.doTasks(ctx, admin, done)
	}, &a.orders)
}

// doTasks keeps in done the results of tasks that are still ordered. DesiredState lag
// behind a settlement, and doing a task again would delete the token just handed out.
func (a *agent) doTasks(ctx context.Context, admin *kube.Client, done map[string]protocol.TaskResult) error {
	tasks := a.orders.get().Tasks
	maps.DeleteFunc(done, func(id string, _ protocol.TaskResult) bool {
		return !slices.ContainsFunc(tasks, func(c protocol.Task) bool { return c.ID == id })
	})
	var errs []error
	for _, task := range tasks {
		if _, ok := done[task.ID]; ok {
			continue
		}
		if result, err := join.Do(ctx, admin, task, time.Now()); err != nil {
			errs = append(errs, err)
		} else {
			done[task.ID] = result
		}
	}
	if len(done) > 0 {
		c, err := a.client()
		if err == nil {
			err = c.Settle(ctx, slices.Collect(maps.Values(done)))
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func isTrue(b bool) bool { return b }
