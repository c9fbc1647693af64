package agent

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

type fakeInstaller struct{ f *fixture }

func (i fakeInstaller) resume(context.Context) error { return i.f.call("resume") }

func (i fakeInstaller) wipe(context.Context) error {
	return errors.Join(i.f.call("wipe"), i.f.memory.reach(stageNew, 0))
}

// install takes a minute.
func (i fakeInstaller) install(ctx context.Context, o protocol.DesiredState) error {
	if err := errors.Join(i.f.memory.reach(stage(o.Step), o.Fence), i.f.call(o.Step, "renewing", i.f.status.Report.Get().Fence)); err != nil {
		return err
	}
	if !control.Sleep(ctx, time.Minute) {
		return context.Cause(ctx)
	}
	return i.f.memory.reach(stage(o.Step+"-done"), o.Fence)
}

func (f *fixture) startFormer() {
	former := former{
		status: f.status, link: f.link, memory: f.memory, desired: f.desired, installer: fakeInstaller{f},
		linkOf: func(netip.Addr) (net.Interface, error) { return net.Interface{}, nil }, settle: f.store.settleForKubeadm,
	}
	f.start(control.List{control.Step(former.becomeMember), f.status.Step("", f.does("member"))})
	f.want(time.Hour, "resume")
}

func (f *fixture) lease(step protocol.Step, fence uint64) {
	f.change(func(o *protocol.DesiredState) { o.Step, o.Fence = step, fence })
}

func TestAnInitWhoseLeasePassesIsStoppedAndWiped(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.startFormer()
		f.lease(protocol.StepInit, 1)
		f.want(time.Second, "init renewing 1")
		f.lease(protocol.StepWait, 0)
		f.want(time.Hour, "wipe")
		f.lease(protocol.StepJoin, 2)
		f.want(time.Hour, "join renewing 2", "commit 2", "member")
		equal(f, "the renewed lease", f.report().Fence, 0)
	})
}

func TestOnlyARefusedCommitWipesAFinishedInit(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.startFormer()
		f.fail("commit", errBroken)
		f.lease(protocol.StepInit, 1)
		f.want(2*time.Minute, "init renewing 1", "commit 1")
		f.lease(protocol.StepWait, 0)
		f.want(time.Hour, "commit 1")
		f.fail("commit", protocol.Errorf(protocol.CodeLeaseLost, "lost"))
		f.want(time.Hour, "commit 1", "wipe")
	})
}

func TestAFailingJoinLetsItsLeaseRunOut(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.startFormer()
		f.fail("join", errBroken)
		f.lease(protocol.StepJoin, 3)
		f.want(time.Minute, "join renewing 3", "join renewing 0")
	})
}

func TestAMemberFollowsARestore(t *testing.T) {
	for duty, want := range map[manifests.Duty][]string{manifests.Worker: {"try-restart"}, manifests.ControlPlane: nil} {
		scenario(t, func(f *fixture) {
			f.change(func(o *protocol.DesiredState) { o.Step, o.Machine.Runs = protocol.StepRun, []manifests.Duty{duty} })
			f.start(membershipKeeper{status: f.status, link: f.link, memory: f.memory, desired: f.desired, systemctl: f.systemctl})
			f.want(time.Hour)
			f.change(func(o *protocol.DesiredState) { o.Restored = 5 })
			f.want(time.Hour, want...)
			equal(f, "halted", f.memory.Get().Dismissed == protocol.CodeHalt, duty == manifests.ControlPlane)
		})
	}
}

func TestAForgottenMemberCommitsAgainButNotOnWordThatLags(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.lease(protocol.StepJoin, 0)
		f.changeUnsent(func(o *protocol.DesiredState) { o.Step = protocol.StepRun })
		f.start(membershipKeeper{status: f.status, link: f.link, memory: f.memory, desired: f.desired, systemctl: f.systemctl})
		f.want(time.Second)
		f.lease(protocol.StepJoin, 0)
		f.want(time.Second, "try-restart", "commit 0")
	})
}
