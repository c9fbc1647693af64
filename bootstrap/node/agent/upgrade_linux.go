package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/kiln/kiln/bootstrap/node/containerd"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/node/slot"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
)

// upgradeTries failures of a step that changes the machine stop the rollout.
const upgradeTries = 3

// errWentBack, like slot.ErrRefused, stops the rollout at once.
var errWentBack = errors.New("it went back to its old image")

// notYet marks an error that another machine is the cause of, and that counts as no try.
type notYet struct{ error }

// upgradeStep is one of the machine's own steps of a rollout.
type upgradeStep struct {
	protocol.Upgrade
	// root is the root hash of the image's build for this machine.
	root string
	news value[protocol.UpgradeReport]
}

func (u *upgradeStep) patience() time.Duration { return time.Duration(u.PatienceSeconds) * time.Second }

func (u *upgradeStep) say(format string, args ...any) {
	u.news.update(func(r *protocol.UpgradeReport) { r.Waiting = redact(fmt.Sprintf(format, args...)) })
}

// runUpgrades does each step that the rendezvous orders, and keeps saying how it stands until the next.
func (a *agent) runUpgrades(ctx context.Context) {
	if a.slots == nil {
		return
	}
	go a.keep(ctx, "tidying up after the upgrade", 10*resync, a.tidyUpgrade, &a.orders)
	for {
		o, err := a.orders.await(ctx, func(o protocol.DesiredState) bool { return o.Upgrade != nil && ctx.Err() == nil })
		if err != nil {
			return
		}
		build, _ := o.Upgrade.Image.Build(a.image.Arch)
		u := &upgradeStep{Upgrade: *o.Upgrade, root: build.RootHash}
		u.news.set(protocol.UpgradeReport{ID: u.ID, Name: o.Machine.Name, Waiting: "starting"})
		ordered, stop := a.orders.while(ctx, func(o protocol.DesiredState) bool { return o.Upgrade != nil && o.Upgrade.ID == u.ID }, errTurnOver)
		go a.keep(ordered, "reporting the upgrade", probeInterval, func(ctx context.Context) error {
			// The poll shows a rendezvous that is away.
			if c, err := a.client(); err == nil {
				_ = c.Upgraded(ctx, u.news.get())
			}
			return nil
		}, &u.news)
		slog.Info("upgrade to " + u.Image.Digest + ": " + string(u.Step))
		a.tryUpgradeStep(ordered, u)
		<-ordered.Done()
		stop()
	}
}

func (a *agent) tryUpgradeStep(ctx context.Context, u *upgradeStep) {
	if u.Step == protocol.UpgradeKubeadm {
		// After a power cut, kubeadm would use up its tries before the machine is back.
		booting, stop := context.WithTimeout(ctx, u.patience())
		_, _ = a.report.await(booting, func(r protocol.Report) bool { return unready(r, a.orders.get()) == "" })
		stop()
	}
	for failures, tries := 0, 0; ; failures++ {
		var err error
		switch u.Step {
		case protocol.UpgradeStage:
			err = a.stage(ctx, u)
		case protocol.UpgradeKubeadm:
			err = a.upgradeKubernetes(ctx, u)
		case protocol.UpgradeReboot:
			err = a.rebootInto(ctx, u)
		default:
			err = fmt.Errorf("this image's Kiln does not know the step %q", u.Step)
		}
		a.outcome("reading the slots", a.readSlots())
		if _, waits := errors.AsType[notYet](err); !waits {
			tries++
		}
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			u.say("")
			return
		case tries >= upgradeTries, errors.Is(err, slot.ErrRefused), errors.Is(err, errWentBack):
			slog.Warn("the upgrade has failed: " + redact(err.Error()))
			u.news.update(func(r *protocol.UpgradeReport) { r.Failure = redact(err.Error()) })
			return
		}
		if u.say("%v", err); !sleep(ctx, pause(failures+3)) {
			return
		}
	}
}

// withIdle calls use with the root of the idle slot, which must hold the image.
func (a *agent) withIdle(u *upgradeStep, use func(dir string, image osimage.Contents) error) (err error) {
	if slots, err := a.slots.Status(); err != nil || slots.Idle != u.root {
		return cmp.Or(err, errors.New("the idle slot no longer holds the image"))
	}
	dir, unmount, err := a.slots.Mount()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unmount()) }()
	text, err := os.ReadFile(filepath.Join(dir, osimage.ContentsPath))
	if err != nil {
		return err
	}
	image, err := osimage.ParseContents(text)
	// The rendezvous has judged the skew by what it was told.
	if err == nil && image.Kubernetes != u.Image.Kubernetes {
		err = fmt.Errorf("the image has Kubernetes %s, and was said to have %s", image.Kubernetes, u.Image.Kubernetes)
	}
	if err != nil {
		return err
	}
	return use(dir, image)
}

// stage changes nothing that runs.
func (a *agent) stage(ctx context.Context, u *upgradeStep) error {
	o := a.orders.get()
	c, err := a.client()
	if err == nil {
		err = a.slots.Stage(ctx, u.Image, slot.Sources{DesiredState: o, Rendezvous: c}, func(done, total int64) {
			u.say("writing the idle slot, %d%%", 10*(10*done/max(total, 1)))
		})
	}
	if err != nil && !errors.Is(err, slot.ErrRefused) {
		return notYet{err}
	}
	if err != nil || !o.Machine.InKubernetes() {
		return err
	}
	u.say("importing container images")
	return a.withIdle(u, func(dir string, image osimage.Contents) error {
		if err := a.memory.remember(func(f *facts) {
			f.Upgrade.Pinned = slices.Compact(slices.Sorted(slices.Values(slices.Concat(f.Upgrade.Pinned, containerd.Refs(a.image, o), containerd.Refs(image, o)))))
		}); err != nil {
			return err
		}
		return containerd.ImportFrom(ctx, dir, image, o)
	})
}

// rebootInto runs on both sides of the reboot. The new image's part is keepTrial's.
func (a *agent) rebootInto(ctx context.Context, u *upgradeStep) error {
	slots, err := a.slots.Status()
	tried, boot := a.memory.get().Upgrade, a.report.get().BootID
	switch {
	case err != nil, slots.Running == u.root:
		return err
	case tried.Step == u.ID && tried.From != boot:
		return fmt.Errorf("%w: %s", errWentBack, cmp.Or(slots.Failure, "the new one did not boot"))
	}
	if err := a.standDown(ctx); err != nil {
		return notYet{err}
	}
	if _, o, err := a.freshOrders(ctx); err != nil || o.Upgrade == nil || o.Upgrade.ID != u.ID {
		return notYet{cmp.Or(err, errTurnOver)}
	}
	if err := a.slots.Arm(u.root, u.patience()); err != nil {
		return err
	}
	if err = a.memory.remember(func(f *facts) { f.Upgrade.Step, f.Upgrade.From = u.ID, boot }); err == nil {
		u.say("")
		err = slot.Reboot(ctx)
	}
	if err != nil && ctx.Err() == nil {
		// Else some later restart would try the image unasked.
		return errors.Join(err, a.slots.GoBack("the reboot failed"))
	}
	<-ctx.Done()
	return context.Cause(ctx)
}

// tidyUpgrade lets go of what only an earlier image needed, once the whole cluster has left that.
func (a *agent) tidyUpgrade(ctx context.Context) error {
	o, pinned := a.orders.get(), a.memory.get().Upgrade.Pinned
	if len(pinned) == 0 || o.Upgraded == "" || o.Upgraded != a.report.get().Booted.Running {
		return nil
	}
	own := containerd.Refs(a.image, o)
	old := slices.DeleteFunc(slices.Clone(pinned), func(ref string) bool { return slices.Contains(own, ref) })
	if err := errors.Join(containerd.Unpin(ctx, old), kubeadm.DropBackups()); err != nil {
		return err
	}
	return a.memory.remember(func(f *facts) { f.Upgrade = upgradeFacts{} })
}
