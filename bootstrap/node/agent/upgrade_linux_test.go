package agent

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/internal/balancer"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/builder/osimage"
)

// startUpgrader gives the machine a step towards an image that is in its idle slot.
func (f *fixture) startUpgrader(step protocol.UpgradeStep) {
	dir := f.t.TempDir()
	text, err := json.Marshal(osimage.Contents{Version: osimage.ContentsVersion, Kubernetes: "1.37.2"})
	succeeds(f.t, errors.Join(err, writeFiles(map[string]string{dir + osimage.ContentsPath: string(text)})))
	f.status.Report.Update(func(r *protocol.Report) { r.Phase, r.Serving, r.BootID = protocol.PhaseReady, true, "this" })
	f.serving.Set(true)
	f.start(upgrader{
		status: f.status, link: f.link, memory: f.memory, desired: f.desired, serving: &f.serving, gate: f.gate, image: f.image,
		slots: fakeSlots{f, &protocol.Slots{Running: "old", Idle: "new"}, dir}, detour: f.detour, reboot: f.does("reboot"),
		workingUnits: func(context.Context) ([]string, error) { return []string{"iscsid.service"}, nil },
		hasDataDisks: func() bool { return f.desired.Get().Machine.Name == "with-disks" },
		importImages: func(context.Context, string, osimage.Contents, protocol.DesiredState) error { return f.call("import") },
		kubeadm:      func(context.Context, kubeadm.Upgrade, osimage.Contents, *upgradeStep) error { return f.call("kubeadm") },
	})
	f.change(func(o *protocol.DesiredState) {
		o.Upgrade = &protocol.Upgrade{ID: 4, Step: step, Image: protocol.Image{Kubernetes: "1.37.2", Builds: []protocol.ImageBuild{{Arch: "amd64", RootHash: "new"}}}}
	})
}

// wantUpgrade is want for the calls on the host, and the last report.
func (f *fixture) wantUpgrade(report string, calls ...string) {
	f.t.Helper()
	last := ""
	got := slices.Compact(slices.DeleteFunc(f.after(5*time.Minute), func(call string) bool {
		text, is := strings.CutPrefix(call, "upgraded 4 ")
		if is {
			last = text
		}
		return is
	}))
	if !slices.Equal(got, calls) || last != report {
		f.t.Errorf("the calls are %q, and it says %q; want %q and %q", got, last, calls, report)
	}
}

func (f *fixture) withSeparateEtcd() {
	f.change(func(o *protocol.DesiredState) { o.Etcd = []protocol.Peer{{Name: "etcd1"}} })
}

func TestAnUpgradeLeavesTheLastAPIServerUp(t *testing.T) {
	for step, calls := range map[protocol.UpgradeStep][]string{protocol.UpgradeKubeadm: {"detour", "kubeadm", "end detour"}, protocol.UpgradeReboot: {"arm", "reboot"}} {
		for _, mended := range [][]balancer.Health{{up, up}, {up}, {down, down}} {
			scenario(t, func(f *fixture) {
				f.asControlPlane(up, down)
				f.withSeparateEtcd()
				f.startUpgrader(step)
				f.wantUpgrade("the API server of cp2 is not ready")
				f.asControlPlane(mended...)
				f.wantUpgrade("done", calls...)
			})
		}
	}
}

func TestAnUpgradeWaitsForAStackedEtcdEvenWithItsAPIServerDown(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.asControlPlane(down, up)
		f.fail("stand down", errBroken)
		f.startUpgrader(protocol.UpgradeReboot)
		f.wantUpgrade("broken", "stand down")
		f.fail("stand down", nil)
		f.wantUpgrade("done", "stand down", "arm", "reboot")
	})
}

func TestKubeadmHasThreeTries(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.asControlPlane(up)
		f.withSeparateEtcd()
		f.fail("kubeadm", errBroken)
		f.startUpgrader(protocol.UpgradeKubeadm)
		f.wantUpgrade("failed: broken", slices.Repeat([]string{"detour", "kubeadm", "end detour"}, upgradeTries)...)
	})
}

func TestStagingOutlastsARegistryThatIsAway(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.asControlPlane(up)
		f.fail("stage", errBroken)
		f.startUpgrader(protocol.UpgradeStage)
		f.wantUpgrade("broken", "stage")
		f.fail("stage", nil)
		f.wantUpgrade("done", "stage", "import")
	})
}

func TestAMachineThatWentBackDoesNotTryAgain(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.remember(func(f *facts) { f.Upgrade = upgradeFacts{Step: 4, From: "an earlier boot"} })
		f.startUpgrader(protocol.UpgradeReboot)
		f.wantUpgrade("failed: it went back to its old image: the new one did not boot")
	})
}

func TestOldImagesStayPinnedUntilTheWholeClusterHasMoved(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.remember(func(f *facts) { f.Upgrade.Pinned = []string{"old"} })
		f.status.Report.Update(func(r *protocol.Report) { r.Booted.Running = "new" })
		f.start(upgradeTidier{
			status: f.status, memory: f.memory, desired: f.desired, dropBackups: func() error { return f.call("drop") },
			unpin: func(_ context.Context, refs []string) error { return f.call("unpin", refs) },
		})
		f.change(func(o *protocol.DesiredState) { o.Upgraded = "another" })
		f.want(time.Hour)
		f.change(func(o *protocol.DesiredState) { o.Upgraded = "new" })
		f.want(time.Hour, "unpin [old]", "drop")
	})
}
