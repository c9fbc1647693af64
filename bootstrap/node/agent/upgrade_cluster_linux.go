package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/cluster/coredns"
	"github.com/kiln/kiln/bootstrap/node/cluster/drain"
	"github.com/kiln/kiln/bootstrap/node/cluster/kubeproxy"
	"github.com/kiln/kiln/bootstrap/node/containerd"
	"github.com/kiln/kiln/bootstrap/node/health"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
)

// upgradeJobs does the steps of an upgrade that need an administrator of the cluster.
type upgradeJobs struct {
	steps nodeSteps
	admin *kube.Client

	// addons fails with a health.Fatal once it has put back what did not come up.
	addons func(ctx context.Context, say func(string)) error
}

func (w upgradeJobs) jobs(o protocol.DesiredState) (all []control.Job) {
	for _, job := range o.UpgradeJobs {
		asked := func(o protocol.DesiredState) bool { return slices.Contains(o.UpgradeJobs, job) }
		all = append(all, control.Job{ID: fmt.Sprint("upgrade ", job), Run: func(ctx context.Context) {
			if job.Step == protocol.UpgradeAddons {
				w.moveAddons(ctx, job.ID, asked)
				return
			}
			w.steps.repeat(ctx, nodeStep{
				task: fmt.Sprintf("the %s of %s", job.Step, job.Name), interval: time.Second, asked: asked,
				pass: func(ctx context.Context, _ protocol.DesiredState) (string, error) { return w.pass(ctx, job) },
				report: func(ctx context.Context, c rendezvous, waiting string) error {
					return c.Upgraded(ctx, protocol.UpgradeReport{ID: job.ID, Name: job.Name, Waiting: waiting})
				},
			})
		}})
	}
	return all
}

func (w upgradeJobs) pass(ctx context.Context, job protocol.UpgradeJob) (waiting string, err error) {
	switch job.Step {
	case protocol.UpgradeDrain:
		return drain.Evict(ctx, w.admin, drain.Request{Name: job.Name, Force: job.Force, Silent: job.Silent}, time.Now())
	case protocol.UpgradeUncordon:
		return "", drain.Uncordon(ctx, w.admin, job.Name)
	}
	return "", unknownStep(job.Step)
}

// moveAddons takes minutes, so it reports as it goes, and holds up no other step.
func (w upgradeJobs) moveAddons(ctx context.Context, id uint64, asked func(protocol.DesiredState) bool) {
	progress := startReporting(ctx, w.steps.link, id, "")
	_ = w.steps.status.Until(ctx, "upgrading kube-proxy and CoreDNS", func(ctx context.Context) error {
		if _, o, err := w.steps.link.fresh(ctx); err != nil || !asked(o) {
			return cmp.Or(err, errWithdrawn)
		}
		err := w.addons(ctx, func(program string) { progress.say("replacing the pods of %s", program) })
		switch _, fatal := errors.AsType[health.Fatal](err); {
		case ctx.Err() != nil:
		case fatal:
			progress.fail(err)
		case err != nil:
			progress.say("%v", err)
			return err
		default:
			progress.say("")
		}
		return nil
	})
}

// upgradeAddons gives kube-proxy and then CoreDNS the image's versions. A node whose
// kube-proxy is restarting would go on calling the pods of CoreDNS that have gone.
func upgradeAddons(ctx context.Context, admin *kube.Client, job kubeadm.Upgrade, say func(string)) error {
	images := containerd.Rename(job.Image, job.DesiredState.Cluster.ImageRepository)
	proxy, _ := images.Image(osimage.Proxy)
	say(osimage.Proxy)
	if err := kubeproxy.Upgrade(ctx, admin, proxy, func(ctx context.Context) error {
		// kubeadm takes the image from the cluster's configuration.
		if err := job.NameImages(ctx, admin); err != nil {
			return err
		}
		return job.KubeProxy(ctx)
	}); err != nil {
		return err
	}
	dns, _ := images.Image(osimage.CoreDNS)
	say(osimage.CoreDNS)
	return coredns.Upgrade(ctx, admin, dns)
}
