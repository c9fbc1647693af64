package agent

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/host"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

func (f *fixture) startPoller() {
	f.link.current.Store(nil)
	f.changeUnsent(func(o *protocol.DesiredState) { o.Machine.Name = "w1" })
	f.start(poller{identity: f.identity, link: f.link, desired: f.desired, take: f.store.take, awaitTicket: func(context.Context) (protocol.Ticket, error) { return f.identity.ticket() }})
	f.want(time.Minute)
	f.address.Set(at(9))
	f.want(time.Minute, "enrol")
}

func TestPollerEnrolsOnceItHasAnAddressAndAgainWhenTold(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.startPoller()
		equal(f, "the remembered name", f.memory.Get().DesiredState.Machine.Name, "w1")
		f.fail("poll", errBroken)
		f.want(time.Minute)
		equal(f, "the error", f.report().Error, "reaching the rendezvous: broken")
		f.fail("poll", protocol.Errorf(protocol.CodeEnrolAgain, "unknown"))
		f.want(time.Minute, "enrol")
		f.fail("poll", protocol.Errorf(protocol.CodeWipe, "removed"))
		f.after(time.Minute)
		equal(f, "the dismissal", f.memory.Get().Dismissed, protocol.CodeWipe)
	})
}

func TestPollerSetsAClockThatIsFarOff(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.identity.stepClock = func(by time.Duration) (bool, error) { return true, f.call("step", by.Round(time.Hour)) }
		f.startPoller()
		f.changeUnsent(func(o *protocol.DesiredState) { o.Time = time.Now().Add(3 * time.Hour) })
		f.want(2*time.Second, "step 3h0m0s")
	})
}

func TestReporterRenewsALeaseWhileItPreparesAndSendsTheLogWhenAsked(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.status.Enter(protocol.PhasePreparing, "")
		f.change(func(o *protocol.DesiredState) { o.Heartbeat, o.Fence = 10, 7 })
		f.start(reporter{link: f.link, report: &f.status.Report, desired: f.desired, logTail: func(context.Context) string { return "log" }})
		f.want(0, "report preparing 7")
		f.want(9 * time.Second)
		f.want(time.Second, "report preparing 7")
		f.status.Outcome("importing", errBroken)
		f.want(0, "report preparing 0")
		f.change(func(o *protocol.DesiredState) { o.WantLog = true })
		f.want(0, "report preparing 0 log")
	})
}

func TestALogThatHangsHoldsNoReportUp(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.status.Enter(protocol.PhasePreparing, "")
		f.change(func(o *protocol.DesiredState) { o.Heartbeat, o.WantLog = 10, true })
		f.start(reporter{link: f.link, report: &f.status.Report, desired: f.desired, logTail: func(ctx context.Context) string {
			<-ctx.Done()
			return "log"
		}})
		f.want(logPatience, "report preparing 0 log")
	})
}

func TestIdentityIsRenewedWithAThirdOfItsLifeLeft(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.remember(func(held *facts) { held.Identity = f.certificate(time.Hour) })
		f.change(func(o *protocol.DesiredState) { o.Cluster.CertificateLife = "1h" })
		before := f.link.current.Load()
		f.start(identityRenewer{identity: f.identity, link: f.link, desired: f.desired})
		f.want(39 * time.Minute)
		f.want(2*time.Minute, "enrol")
		equal(f, "the old client's use", f.link.current.Load() == before, false)
	})
}

func TestSettingsAreHeldOnceTheMachineHasSettled(t *testing.T) {
	scenario(t, func(f *fixture) {
		send := func(pods int) {
			f.change(func(o *protocol.DesiredState) {
				o.Step, o.Machine.Runs, o.ControlPlanes = protocol.StepJoin, []manifests.Duty{manifests.Worker}, []protocol.Peer{{}}
				o.Machine.Kubelet.Args, o.Parts = map[string]string{"max-pods": fmt.Sprint(pods)}, protocol.Parts{protocol.PartKubelet: fmt.Sprint(pods)}
			})
		}
		send(1)
		f.start(settingsFollower{status: f.status, desired: f.desired, booted: f.desired.Get(), ensure: f.does("ensure")})
		f.want(time.Hour)
		send(2)
		f.want(0, "ensure")
		_, err := f.store.settleForKubeadm(f.desired.Get())
		succeeds(t, err)
		send(3)
		f.want(time.Hour)
		equal(f, "the running setting", f.desired.Get().Machine.Kubelet.Args["max-pods"], "2")
		equal(f, "the reported part", f.report().Parts[protocol.PartKubelet], "2")
		_, err = f.store.settleForKubeadm(protocol.DesiredState{Step: protocol.StepInit})
		equal(f, "a stale step's error", err, errWithdrawn)
	})
}

func TestDismissalEndsTheLifeAndOnlyAWipeErases(t *testing.T) {
	for fate, want := range map[protocol.Code][]string{protocol.CodeHalt: {"stop"}, protocol.CodeWipe: {"stop", "erase", "wiped", "power off"}} {
		scenario(t, func(f *fixture) {
			f.remember(func(held *facts) { held.Identity = f.certificate(time.Hour) })
			d := dismissal{identity: f.identity, stopPrograms: f.does("stop"), erase: f.does("erase"), powerOff: f.does("power off")}
			go func() { _ = d.after(f.t.Context(), func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }) }()
			f.want(time.Hour)
			dismiss(f.status, f.memory, fate)
			f.want(time.Hour, want...)
			equal(f, "the memory's being there", host.Exists(f.memory.path), fate == protocol.CodeHalt)
		})
	}
}
