package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/cluster/drain"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/manifests"
)

// upgradeKubernetes runs the idle slot's kubeadm, so that the API server is new before the kubelet is.
func (a *agent) upgradeKubernetes(ctx context.Context, u *upgradeStep) error {
	return a.withIdle(u, func(dir string, image osimage.Contents) error {
		if sameKubernetes(a.image, image) && !a.memory.get().Upgrade.Kubeadm {
			return nil
		}
		o := a.orders.get()
		job := kubeadm.Upgrade{Root: dir, Image: image, DesiredState: o}
		if err := a.memory.remember(func(f *facts) { f.Upgrade.Kubeadm = true }); err != nil {
			return err
		}
		if o.Machine.Plays(manifests.ControlPlane) {
			return a.upgradeControlPlane(ctx, u, job)
		}
		return job.Node(ctx, false, func(string) {})
	})
}

func (a *agent) upgradeControlPlane(ordered context.Context, u *upgradeStep, job kubeadm.Upgrade) error {
	if err := a.standDown(ordered); err != nil {
		return notYet{err}
	}
	admin, err := connect(kubeadm.AdminConf)
	if err != nil {
		return err
	}
	defer admin.Close()
	// Cut short, kubeadm would leave the static pods of two versions, and undo nothing.
	ctx := context.WithoutCancel(ordered)
	end, err := detourEtcd(ctx, job.DesiredState)
	if err != nil {
		return err
	}
	defer end()
	if u.First {
		if err := job.NameImages(ctx, admin); err != nil {
			return err
		}
	}
	if err := job.Node(ctx, u.First, func(component string) { u.say("restarting %s", component) }); err != nil {
		if u.First {
			// kubeadm has put the old static pods back.
			job.Image = a.image
			err = errors.Join(err, job.NameImages(ctx, admin))
		}
		return err
	}
	u.say("waiting for the API server")
	_, err = a.serving.await(ordered, isTrue)
	return err
}

// doUpgradeJobs does the steps that need an administrator of the cluster.
func (a *agent) doUpgradeJobs(ctx context.Context, admin *kube.Client) {
	a.keep(ctx, "upgrading other nodes", time.Second, func(ctx context.Context) error {
		if len(a.orders.get().UpgradeJobs) == 0 {
			return nil
		}
		// A stale drain could follow another control plane's uncordon.
		c, o, err := a.freshOrders(ctx)
		for _, job := range o.UpgradeJobs {
			waiting, failure := a.doUpgradeJob(ctx, admin, job)
			if failure != nil {
				waiting = failure.Error()
			}
			err = errors.Join(err, c.Upgraded(ctx, protocol.UpgradeReport{ID: job.ID, Name: job.Name, Waiting: waiting}))
		}
		return err
	}, &a.orders)
}

func (a *agent) doUpgradeJob(ctx context.Context, admin *kube.Client, job protocol.UpgradeJob) (waiting string, err error) {
	switch job.Step {
	case protocol.UpgradeDrain:
		if err := drain.Borrow(ctx, admin, job.Name); err != nil {
			return "", err
		}
		return drain.Evict(ctx, admin, protocol.Removal{Name: job.Name, Force: job.Force}, time.Now())
	case protocol.UpgradeUncordon:
		return "", drain.Return(ctx, admin, job.Name)
	case protocol.UpgradeAddons:
		return "", kubeadm.Upgrade{Image: a.image, DesiredState: a.orders.get()}.Addons(ctx, admin)
	}
	return "", fmt.Errorf("this image's Kiln does not know the step %q", job.Step)
}
