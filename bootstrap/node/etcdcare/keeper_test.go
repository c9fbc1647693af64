package etcdcare

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/node/agent/control"
	"github.com/kiln/kiln/bootstrap/node/etcdadmin"
	"github.com/kiln/kiln/bootstrap/protocol"
)

const mib = 1 << 20

// fakeEtcd has the members a, which leads, b and c. Sizes are in MiB, of a quota of 100.
type fakeEtcd struct {
	size          map[string]int64
	live, history int64
	revision      int64
	alarms        []string
	down          string
	did           []string
}

func (f *fakeEtcd) Status(_ context.Context, url string) (etcdadmin.Status, error) {
	if url == f.down {
		return etcdadmin.Status{}, errors.New("down")
	}
	return etcdadmin.Status{Revision: f.revision, EtcdMember: protocol.EtcdMember{
		ID: url, Leader: url == "a", Size: f.size[url] * mib, InUse: (f.live + f.history) * mib, Quota: 100 * mib, Alarms: f.alarms,
	}}, nil
}

func (f *fakeEtcd) Voters(context.Context) ([]etcdadmin.Voter, error) {
	return []etcdadmin.Voter{{ClientURL: "a", PeerURL: "a"}, {ClientURL: "b", PeerURL: "b"}, {ClientURL: "c", PeerURL: "c"}}, nil
}

func (f *fakeEtcd) StandDown(context.Context, string) error {
	if len(f.alarms) > 0 {
		f.did = append(f.did, "moves-the-lead")
	}
	if f.down != "" {
		return errors.New(f.down + " is not healthy")
	}
	return nil
}

func (f *fakeEtcd) Compact(context.Context, int64) error {
	f.history, f.did = 0, append(f.did, "compact")
	return nil
}

func (f *fakeEtcd) Defragment(_ context.Context, url string) error {
	f.size[url], f.did = f.live+f.history, append(f.did, url)
	return nil
}

func (f *fakeEtcd) Disarm(context.Context) error {
	f.alarms, f.did = nil, append(f.did, "disarm")
	return nil
}

func watching(f *fakeEtcd, self string, size int64) *watch {
	f.size, f.revision = map[string]int64{"a": size, "b": size, "c": size}, 1
	return &watch{status: &control.Status{}, tender: tender{etcd: f, busy: func() bool { return false }, self: etcdadmin.Voter{ClientURL: self, PeerURL: self}}}
}

func (w *watch) does(t *testing.T, want string, step *protocol.DefragStep) {
	t.Helper()
	f, o := w.etcd.(*fakeEtcd), protocol.DesiredState{Defrag: step}
	f.did, o.Machine.Name = nil, w.self.ClientURL
	for range 4 {
		w.rested = w.surveyed
		w.pass(t.Context(), o)
	}
	if got := strings.Join(f.did, " "); got != want {
		t.Errorf("it did %q, want %q", got, want)
	}
}

func TestOnlyTheLeadersMachineMakesRoom(t *testing.T) {
	full := []string{protocol.AlarmNoSpace}
	for name, c := range map[string]struct {
		etcd fakeEtcd
		size int64
		want string
	}{
		"a small one is left alone":         {fakeEtcd{live: 5}, 60, ""},
		"so is one that would not shrink":   {fakeEtcd{live: 70}, 75, ""},
		"a large one, and the leader last":  {fakeEtcd{live: 20}, 75, "b c a"},
		"not while a member is down":        {fakeEtcd{live: 20, down: "c"}, 75, ""},
		"history goes when it nearly fills": {fakeEtcd{live: 20, history: 65}, 85, "compact b c a"},
		"live data is compacted once":       {fakeEtcd{live: 85}, 85, "compact"},
		"full of history":                   {fakeEtcd{live: 20, history: 79, alarms: full}, 99, "compact b c a disarm"},
		"full, and a member is down":        {fakeEtcd{live: 20, alarms: full, down: "c"}, 99, "compact b a disarm"},
		"full of live data":                 {fakeEtcd{live: 95, alarms: full}, 99, "compact b c a"},
		"the quota was raised":              {fakeEtcd{live: 40, alarms: full}, 40, "disarm"},
		"corruption is never cleared":       {fakeEtcd{live: 40, alarms: []string{"CORRUPT", protocol.AlarmNoSpace}}, 40, ""},
	} {
		t.Run(name, func(t *testing.T) {
			watching(&c.etcd, "b", c.size).does(t, "", nil)
			watching(&c.etcd, "a", c.size).does(t, c.want, nil)
		})
	}
}

func TestNoMemberIsDefragmentedBesideAnothersRestart(t *testing.T) {
	f := &fakeEtcd{live: 20}
	w := watching(f, "a", 75)
	w.busy = func() bool { return true }
	w.does(t, "", nil)
	w.busy = func() bool { return len(f.did) > 0 }
	w.does(t, "b", nil)
	w.busy = func() bool { return false }
	w.does(t, "c a", nil)
}

func TestTheAlarmShowsUntilADeletionMakesRoom(t *testing.T) {
	f := &fakeEtcd{live: 95, alarms: []string{protocol.AlarmNoSpace}}
	w := watching(f, "a", 99)
	shows := func(kind protocol.ProblemKind, notice bool, text string) {
		t.Helper()
		if p := w.status.Report.Get().Problems; len(p) != 1 || p[0].Kind != kind || p[0].Notice != notice || !strings.Contains(p[0].Message+p[0].Remedy, text) {
			t.Errorf("got %+v", p)
		}
	}
	w.does(t, "compact b c a", nil)
	shows(protocol.ProblemEtcdAlarm, false, "free about 16 MiB")
	f.live, f.history, f.revision = 79, 16, 2
	w.does(t, "compact b c a disarm", nil)
	shows(protocol.ProblemEtcdSize, true, "was full")
}

func TestAnOperatorsStepIsDoneOnceAndTheLeaderKeepsStill(t *testing.T) {
	f, step := &fakeEtcd{live: 20, down: "c"}, &protocol.DefragStep{ID: 7, Name: "b"}
	w := watching(f, "b", 75)
	w.does(t, "", step)
	f.down = ""
	watching(f, "a", 75).does(t, "", step)
	w.does(t, "b", step)
	if r := w.status.Report.Get(); r.Defrag != (protocol.DefragReport{ID: 7}) || r.Etcd.Size != 20*mib || slices.Contains(f.did, "a") {
		t.Errorf("it reports %+v", r)
	}
}
