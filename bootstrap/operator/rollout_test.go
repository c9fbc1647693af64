package operator

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/keyring"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

func TestApplyConsentsToItsPlanAndReportsAStop(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	requests := answer(f, protocol.RouteChange, inOrder[protocol.ChangeRequest](protocol.ChangePlan{Consent: "these objects"}))
	busy := protocol.Status{Change: protocol.ChangeStatus{Behind: 1, Progress: []string{"cp1"}}}
	answer(f, protocol.RouteStatus, inOrder[protocol.Poll](busy, busy, protocol.Status{Change: protocol.ChangeStatus{Stopped: "cp1: no API"}}))

	must.Do(f.Apply(t.Context(), protocol.ChangeRequest{}, must.Get(f.PlanApply(t.Context(), protocol.ChangeRequest{}))))
	if r := *requests; len(r) != 2 || !r[0].DryRun || r[1].DryRun || r[1].Consent != "these objects" {
		t.Errorf("it asked %+v", r)
	}
	if last := must.Get(f.FollowApply(t.Context(), false, 0, nil)); last.Behind != 1 {
		t.Errorf("without waiting: %+v", last)
	}
	_, err := f.FollowApply(t.Context(), true, 0, f.report)
	if !strings.Contains(fmt.Sprint(err), "stopped at cp1: no API") || !reflect.DeepEqual(f.events, []Event{Progress{[]string{"cp1"}}}) {
		t.Errorf("got %v, after %v", err, f.events)
	}
}

func TestRemovalStartsOnceAndMeansThePlannedMachine(t *testing.T) {
	t.Parallel()
	idle, draining := protocol.RemovalPlan{Name: "w1", Key: "k1"}, protocol.RemovalPlan{Name: "w1", Progress: "draining"}
	for want, end := range map[string]protocol.RemovalPlan{"<nil>": {Done: true}, "the removal of w1 was cancelled": idle} {
		f := newFixture(t)
		requests := answer(f, protocol.RouteRemove, inOrder[protocol.RemoveRequest](idle, draining, end))
		plan := must.Get(f.PlanRemoval(t.Context(), protocol.RemoveRequest{Name: "w1"}))
		_, err := f.Remove(t.Context(), plan, time.Minute, f.report)
		if fmt.Sprint(err) != want || !plan.Destructive || !reflect.DeepEqual(f.events, []Event{Progress{[]string{"draining"}}}) {
			t.Errorf("got %v, after %+v and %v", err, plan, f.events)
		}
		if !slices.Equal(*requests, []protocol.RemoveRequest{{Name: "w1", DryRun: true}, {Name: "w1", Key: "k1"}, {Name: "w1", Key: "k1", DryRun: true}}) {
			t.Errorf("it asked %+v", *requests)
		}
	}
	f := newFixture(t)
	answer(f, protocol.RouteRemove, inOrder[protocol.RemoveRequest](draining))
	for request, want := range map[protocol.RemoveRequest]bool{{}: false, {Cancel: true}: false, {Force: true}: true} {
		if must.Get(f.PlanRemoval(t.Context(), request)).Destructive != want {
			t.Errorf("under way, %+v must be destructive: %t", request, want)
		}
	}
}

func rollout(state protocol.RolloutState, doing ...string) protocol.UpgradePlan {
	return protocol.UpgradePlan{Cluster: "demo", Steps: []string{"reboot"}, Rollout: protocol.Rollout{State: state, Doing: doing, Reason: "w1 went back"}}
}

func TestOnlyAnUpgradeThatBeginsIsBackedUp(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		stands              protocol.UpgradePlan
		options             UpgradeOptions
		disruptive, backsUp bool
	}{
		"first":         {rollout(""), UpgradeOptions{BackupDir: "d"}, true, true},
		"resumed":       {rollout(protocol.RolloutStopped), UpgradeOptions{BackupDir: "d"}, true, true},
		"no backup":     {rollout(""), UpgradeOptions{}, true, false},
		"followed":      {rollout(protocol.RolloutRunning), UpgradeOptions{BackupDir: "d"}, false, false},
		"forced":        {rollout(protocol.RolloutRunning), UpgradeOptions{BackupDir: "d", Request: protocol.UpgradeRequest{Force: true}}, true, false},
		"nothing to do": {protocol.UpgradePlan{}, UpgradeOptions{BackupDir: "d"}, false, false},
	} {
		f := newFixture(t)
		answer(f, protocol.RouteUpgrade, inOrder[protocol.UpgradeRequest](c.stands))
		if p := must.Get(f.PlanUpgrade(t.Context(), c.options)); p.Disruptive != c.disruptive || p.BacksUp != c.backsUp || slices.Contains(p.Steps, "write a backup into d") != c.backsUp {
			t.Errorf("%s: %+v", name, p)
		}
		f.Keyring, _, _ = keyring.Import(t.TempDir(), "", must.Get(f.Keyring.ExportOperator("alice", time.Now(), time.Hour)))
		if _, err := f.PlanUpgrade(t.Context(), c.options); errors.Is(err, manifests.ErrInput) != c.backsUp {
			t.Errorf("%s, without the server's keys: %v", name, err)
		}
	}
}

func TestUpgradeDoesNotBeginWithoutItsBackup(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	requests := answer(f, protocol.RouteUpgrade, inOrder[protocol.UpgradeRequest](rollout("")))
	plan := must.Get(f.PlanUpgrade(t.Context(), UpgradeOptions{BackupDir: filepath.Join(os.DevNull, "backups")}))
	if _, err := f.Upgrade(t.Context(), plan, lock, nil); !errors.Is(err, ErrUpgradeBackup) || len(*requests) != 1 {
		t.Errorf("got %v, after %+v", err, *requests)
	}
}

func TestHowAnUpgradeEnds(t *testing.T) {
	t.Parallel()
	another := rollout(protocol.RolloutRunning)
	another.Rollout.Began = time.Now()
	for name, c := range map[string]struct {
		end           protocol.UpgradePlan
		cancel, freed bool
		want          string
	}{
		"done":      {end: rollout(protocol.RolloutDone), freed: true, want: "<nil>"},
		"stopped":   {end: rollout(protocol.RolloutStopped), want: "the upgrade has stopped: w1 went back"},
		"cancelled": {end: rollout(protocol.RolloutStopped), cancel: true, want: "<nil>"},
		"overtaken": {end: another, want: "gone on to something else"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, running := newFixture(t), rollout(protocol.RolloutRunning, "draining w1")
			requests := answer(f, protocol.RouteUpgrade, inOrder[protocol.UpgradeRequest](rollout(""), running, running, c.end))
			offers := answer(f, protocol.RouteImageOffer, inOrder[protocol.ImageOffer](protocol.ImageOffer{}))
			o := UpgradeOptions{Request: protocol.UpgradeRequest{Cancel: c.cancel}, Image: &Image{Image: protocol.Image{Digest: "new"}}, BackupDir: t.TempDir()}
			result, err := f.Upgrade(t.Context(), must.Get(f.PlanUpgrade(t.Context(), o)), lock, f.report)
			if !strings.Contains(fmt.Sprint(err), c.want) || errors.Is(err, ErrUpgradeStopped) != (name == "stopped") || (len(*offers) == 1) != c.freed {
				t.Errorf("got %v, with %d offers", err, len(*offers))
			}
			if start := (*requests)[1]; start.DryRun || start.Image.Digest != "new" || slices.ContainsFunc((*requests)[2:], func(r protocol.UpgradeRequest) bool { return !r.DryRun }) {
				t.Errorf("it asked %+v", *requests)
			}
			if len(f.events) != 2 || f.events[0].(BackupWritten).Path != result.Backup || f.events[1].(UpgradeProgress).Lines[0] != "draining w1" {
				t.Errorf("events %+v", f.events)
			}
		})
	}
}
