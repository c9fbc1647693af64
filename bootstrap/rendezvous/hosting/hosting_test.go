package hosting

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/admission"
	"github.com/kiln/kiln/bootstrap/rendezvous/journal"
	"github.com/kiln/kiln/bootstrap/rendezvous/membership"
	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/test/must"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// newHosting has so many control planes of the manifest's count. Each has the seat that follows, whose ID is one more than its index.
func newHosting(count, planes int) (h *Hosting, nodes []*membership.Node, seats []protocol.Seat) {
	j := journal.New(new(struct{}))
	roster := membership.New(j, new(membership.Stored), time.Minute)
	roster.Serve(must.Get(membership.NewSpec(must.Get(manifests.Parse("cluster.yaml", fmt.Appendf(nil, `apiVersion: kiln/v1
name: demo
image: {layers: [rendezvous]}
rendezvous: {hosted: true}
roles: {control-plane: {count: %d}}
cluster: {backup: {every: 4h, folder: /mnt, recipients: [age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p]}}
`, count), nil)))))
	for i := range count {
		n := &membership.Node{Committed: true, Identity: membership.Identity{
			Name: fmt.Sprint("cp", i), Key: fmt.Sprint("key", i), Runs: []manifests.Duty{manifests.ControlPlane}, Address: netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}),
		}}
		if nodes, seats = append(nodes, n), append(seats, protocol.Seat{Key: n.Key, Address: n.Address, ID: uint64(i + 1)}); i < planes {
			roster.Add(n)
		}
	}
	h = must.Get(Load(j, roster, new(admission.Revocations), nil))
	h.RunOn(1)
	return h, nodes, seats
}

func TestSeats(t *testing.T) {
	want := func(what string, got, step Step) {
		t.Helper()
		if got != step {
			t.Errorf("%s: got %+v, want %+v", what, got, step)
		}
	}
	h, nodes, seats := newHosting(3, 2)
	want("a founder has yet to enrol", h.Next(start, nodes[0], 1, seats), Step{})
	want("a member has lost its data", h.Next(start, nodes[1], 0, seats), Step{Remove: 2})
	if nodes[0].SeatDown || !nodes[1].SeatDown {
		t.Error("only a member that runs may stand in for one that reboots")
	}
	if h.Tick(start.Add(time.Minute), true); !nodes[0].SeatDown {
		t.Error("a member that has stopped calling counts as up")
	}

	seats[1].Learner, nodes[1].Committed = true, false
	want("a second vote for a machine that has not joined", h.Next(start, nodes[1], 2, seats[:2]), Step{})
	nodes[1].Committed, nodes[0].Leaving = true, &membership.RemovalStep{Step: protocol.RemovalDrain}
	want("the only voter is leaving", h.Next(start, nodes[1], 2, seats[:2]), Step{Promote: 2})
	seats[1].Learner = false
	want("it is one of two", h.Next(start, nodes[1], 2, seats[:2]), Step{Remove: 1})
	want("it has left", h.Next(start, nodes[0], 0, seats[1:2]), Step{})

	h, nodes, seats = newHosting(5, 5)
	want("five founders", h.Next(start, nodes[4], 5, seats), Step{Remove: 5})
	want("a spare", h.Next(start, nodes[4], 0, seats[:3]), Step{})
	nodes[1].Silent = true
	want("a silent member, and no spare calls", h.Next(start, nodes[0], 1, seats[:3]), Step{})
	want("a spare calls", h.Next(start, nodes[4], 0, seats[:3]), Step{Remove: 2})
}

func TestBackupSchedule(t *testing.T) {
	h, nodes, _ := newHosting(3, 3)
	for _, step := range []struct {
		after        time.Duration
		node         int
		report       protocol.BackupReport
		job, overdue bool
	}{
		{0, 0, protocol.BackupReport{}, true, false},
		{time.Second, 1, protocol.BackupReport{}, false, false},
		{time.Minute, 0, protocol.BackupReport{Name: "first"}, false, false},
		{4 * time.Hour, 1, protocol.BackupReport{}, false, false},
		{4*time.Hour + time.Minute, 1, protocol.BackupReport{}, true, false},
		{4*time.Hour + 2*time.Minute, 1, protocol.BackupReport{Failure: "full"}, false, false},
		{4*time.Hour + 3*time.Minute, 1, protocol.BackupReport{}, false, false},
		{4*time.Hour + 3*time.Minute, 2, protocol.BackupReport{}, true, false},
		// That one has died.
		{5*time.Hour + 2*time.Minute, 0, protocol.BackupReport{}, true, true},
		{5*time.Hour + 3*time.Minute, 0, protocol.BackupReport{Name: "second"}, false, false},
	} {
		now := start.Add(step.after)
		h.Tick(now, true)
		job := h.Backup(now, nodes[step.node], step.report, true)
		if status := h.Status().Backup; (job != nil) != step.job || status.Overdue != step.overdue {
			t.Errorf("%+v: got the job %v, and %+v", step, job, status)
		}
	}
}
